"""Vectors of float32 for the kernels. LLVM maps them onto whatever registers the processor has.

Left to itself, the compiler keeps a sum of rows in memory and finishes each row a float at a time.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

from ccr_ray.method.trainers.sparse.numba_internals import get_or_insert_function

# Callers leave out an intrinsic's first parameter, which a type checker would not allow.
intrinsic: Any = extending.intrinsic

LANES = 16
BLOCK = 4 * LANES  # floats that a kernel holds in registers at once
_FLOATS, _INTEGERS, _FLAGS = (
    ir.VectorType(element, LANES) for element in (ir.FloatType(), ir.IntType(32), ir.IntType(1))
)
_ALIGNMENT = ir.IntType(32)(4)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_VECTOR = _Vector()


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments, **options)


def _repeated(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(None)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _INTEGERS(None))


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), _FLOATS.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    counts = _repeated(builder, builder.trunc(count, ir.IntType(32)))
    return builder.icmp_signed("<", _INTEGERS(list(range(LANES))), counts)


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _VECTOR(types.float32), lambda _, builder, __, values: _repeated(builder, values[0])


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """From the flat position `at` of a contiguous array."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return _VECTOR(array, types.intp), build


@intrinsic
def load_part(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """Reads no more than `count` floats. The other lanes are zero."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, mask = _address(context, builder, array, *values[:2]), _first(builder, values[2])
        name = f"masked.load.v{LANES}f32.p0"
        return _call(builder, name, _FLOATS, address, _ALIGNMENT, mask, _FLOATS(None))

    return _VECTOR(array, types.intp, types.intp), build


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, _VECTOR), build


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        name, zero = f"vector.reduce.fadd.v{LANES}f32", ir.FloatType()(0)
        return _call(builder, name, ir.FloatType(), zero, values[0], fastmath=("reassoc",))

    return types.float32(_VECTOR), build


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    """Lane by lane, and `b` where either is NaN."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return _VECTOR(_VECTOR, _VECTOR), build


@intrinsic
def above(typing: Any, a: Any, b: Any) -> Any:
    """An integer with a bit set for each lane in which a > b."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *values), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(_VECTOR, _VECTOR), build


@intrinsic
def as_exponent(typing: Any, vector: Any) -> Any:
    """The powers of two whose exponent fields are the low bits of each lane."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = builder.shl(builder.bitcast(values[0], _INTEGERS), _INTEGERS([23] * LANES))
        return builder.bitcast(bits, _FLOATS)

    return _VECTOR(_VECTOR), build


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.int64), build


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=("contract",))

        return _VECTOR(_VECTOR, _VECTOR), build

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _VECTOR else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
