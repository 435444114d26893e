"""CIFAR-10 and CIFAR-100 as they download, in the Python or the binary version."""

from __future__ import annotations

import io
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.data.limits import MAX_CIFAR_BATCH_BYTES, check_size
from ccr_ray.data.listing import stamp_of
from ccr_ray.data.manifest import Manifest, container_rows, make_manifest
from ccr_ray.data.names import distinct_classes, name_labels
from ccr_ray.data.text import read_text
from ccr_ray.io.storage import Location

_PIXELS = 3 * 32 * 32
# Each version's file of class names, and the pattern of its batches.
_VERSIONS = {
    "batches.meta": ("cifar10", r"data_batch_\d+|test_batch"),
    "batches.meta.txt": ("cifar10", r"(data_batch_\d+|test_batch)\.bin"),
    "meta": ("cifar100", "train|test"),
    "fine_label_names.txt": ("cifar100", r"(train|test)\.bin"),
}


def read_cifar(root: Location, held: Sequence[Location]) -> Manifest | None:
    for meta, (layout, pattern) in _VERSIONS.items():
        batches = [file for file in held if re.fullmatch(pattern, file.name) and file.is_file()]
        if not batches or not (root / meta).is_file():
            continue
        classes, parts = _class_names(root / meta), []
        for file in batches:
            labels = name_labels(_read_batch(file)[1], classes, file)
            split = "test" if file.name.startswith("test") else "train"
            columns = {"kind": "cifar", "stamp": stamp_of(file), "label": labels, "split": split}
            parts.append(container_rows(file.name, len(labels), **columns))
        return make_manifest(root, layout, parts, classes)
    if any(re.fullmatch(r"data_batch_1(\.bin)?", file.name) for file in held):
        raise InputError(f"{root} looks like CIFAR-10, but has no batches.meta. Unpack it again.")
    return None


@contextmanager
def open_cifar_images(file: Location) -> Iterator[Callable[[int, int], NDArray[np.uint8]]]:
    images = _read_batch(file)[0].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    yield lambda offset, length: np.ascontiguousarray(images[offset])


def _class_names(file: Location) -> tuple[str, ...]:
    if file.suffix == ".txt":
        return distinct_classes(read_text(file).split())
    meta = _unpickle(file)
    names = meta.get("fine_label_names", meta.get("label_names"))
    if not isinstance(names, list):
        raise _damaged(file, "it names no classes")
    return distinct_classes([_text(name) for name in names])


def _read_batch(file: Location) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The pixels (images x 3072, one colour plane after another) and the labels."""
    check_size(file, MAX_CIFAR_BATCH_BYTES)
    try:
        if file.suffix == ".bin":
            # CIFAR-100 puts the coarse label before the fine one.
            lead = 2 if file.name in ("train.bin", "test.bin") else 1
            records = np.frombuffer(file.read_bytes(), np.uint8).reshape(-1, lead + _PIXELS)
            return records[:, lead:], records[:, lead - 1].astype(np.int32)
        batch = _unpickle(file)
        labels = batch.get("fine_labels", batch.get("labels"))
        labels = np.array(labels.array() if isinstance(labels, _Array) else labels, np.int32)
        pixels = batch["data"].array().astype(np.uint8, casting="no", copy=False)
        return pixels.reshape(len(labels), _PIXELS), labels
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise _damaged(file, "it does not hold 32 x 32 images with a label each") from None


def _damaged(file: Location, why: str) -> InputError:
    return InputError(f"{file} is damaged or not a CIFAR file: {why}. Download it again.")


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _unpickle(file: Location) -> dict[str, Any]:
    check_size(file, MAX_CIFAR_BATCH_BYTES)
    content = io.BytesIO(file.read_bytes())
    try:
        loaded = _PlainUnpickler(content, encoding="bytes").load()
        return {_text(key): value for key, value in loaded.items()}
    except Exception as error:  # A damaged pickle can raise nearly any type.
        raise _damaged(file, str(error) or type(error).__name__) from None


class _Record:
    """Stands in for a NumPy class: it records the pickle's arguments, and runs nothing."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Record):
    def array(self) -> NDArray[Any]:
        if self.state is None:
            content, dtype, shape, order = self.arguments[:4]
        else:
            _, shape, dtype, fortran, content = self.state
            order = "F" if fortran else "C"
        return np.frombuffer(content, _integer_type(dtype)).reshape(shape, order=order)


def _integer_type(dtype: _Record) -> np.dtype[Any]:
    code = _text(dtype.arguments[0])
    if not re.fullmatch("[iu][1248]", code):
        raise ValueError(f"an array of {code}")
    return np.dtype(_text(dtype.state[1]) + code)


class _PlainUnpickler(pickle.Unpickler):
    """Builds lists, dictionaries, numbers and text, and imports nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy":
            if name in ("_reconstruct", "_frombuffer"):
                return _Array
            if name in ("ndarray", "dtype"):
                return _Record
            if name == "scalar":
                return lambda dtype, content: int(np.frombuffer(content, _integer_type(dtype))[0])
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes in protocol 2.
            return lambda text, _: str.encode(text, "latin-1")
        raise pickle.UnpicklingError(f"it would run {module}.{name}, which is not allowed")
