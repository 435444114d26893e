"""The kernels' building blocks against NumPy, at widths around the edges of their vectors."""

import shutil
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ccr_ray
from ccr_ray.method.trainers.sparse import kept_scores, row_math
from ccr_ray.method.trainers.sparse.simd import BLOCK
from tests.processes import output_of

WIDTHS = st.sampled_from([1, 15, 16, 17, 33, 63, 64, 65, 128, 365]) | st.integers(1, 400)
SEEDS = st.integers(0, 99)


def from_python(kernel):
    return numba.njit(lambda *arguments: kernel(*arguments))


combine, dot, exponentiate = map(
    from_python, (row_math.combine, row_math.dot, row_math.exponentiate)
)
largest, outside = map(from_python, (kept_scores.largest, kept_scores.outside))


def padded(values, filler=np.nan):
    return np.concatenate([values, np.full(BLOCK, filler)]).astype(np.float32)


@given(WIDTHS, st.integers(0, 9), SEEDS)
def test_sums_and_products_of_rows(width, terms, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(7, width)).astype(np.float32)
    matrix[3] = np.nan  # A read past the end of row 2 would show.
    chosen = rng.choice([0, 2, 6], terms + 1).astype(np.int32)
    factors, out = rng.normal(size=terms + 1).astype(np.float32), padded(np.ones(width))
    combine(matrix, chosen, factors, 1, terms + 1, out)
    np.testing.assert_allclose(out[:width], factors[1:] @ matrix[chosen[1:]], atol=1e-5)
    np.testing.assert_allclose(dot(matrix, 2, matrix, 6), matrix[2] @ matrix[6], atol=1e-4)


def test_the_exponential_is_exact_to_float32_and_keeps_nan():
    x = np.linspace(-80, 80, 100_001, dtype=np.float32)
    row = padded([*x, -np.inf, np.nan])
    exponentiate(row, len(x) + 2, np.float32(0))
    np.testing.assert_allclose(row[: len(x)], np.exp(x.astype(np.float64)), rtol=5e-7)
    assert 0 <= row[len(x)] < 1e-34
    assert np.isnan(row[len(x) + 1])


@given(WIDTHS, st.integers(1, 200), st.sampled_from([1, 3, 50, 10**6]), SEEDS)
def test_selection_equals_sorting_even_among_ties(count, k, levels, seed):
    scores = padded(np.random.default_rng(seed).integers(-levels, levels, count))
    k, (kept, spare) = min(k, count), np.empty((2, len(scores)), np.int32)
    assert largest(scores, count, k, kept, np.empty_like(scores), spare) == len(set(kept[:k])) == k
    np.testing.assert_array_equal(scores[kept[:k]], np.sort(scores[:count])[::-1][:k])


@given(WIDTHS, st.floats(-3, 3, width=32), st.booleans(), SEEDS)
def test_a_threshold_keeps_what_comparing_does(count, cut, absolute, seed):
    scores = padded(np.random.default_rng(seed).normal(size=count))
    kept, low = np.empty(len(scores), np.int32), -cut if absolute else -np.inf
    found = outside(scores, count, np.float32(low), np.float32(cut), kept)
    expected = np.flatnonzero((abs(scores) if absolute else scores) > cut)
    np.testing.assert_array_equal(kept[:found], expected)


@pytest.mark.slow
def test_kernels_are_compiled_once_and_again_when_any_of_their_sources_changes(tmp_path):
    program = """
        import sys
        sys.path.insert(0, sys.argv[1])
        from ccr_ray.method.trainers.sparse.compiling import kernel
        from double import double

        compiled = kernel(double)
        print(compiled(2), sum(compiled.stats.cache_hits.values()))
    """
    shutil.copytree(Path(ccr_ray.__file__).parent, tmp_path / "ccr_ray")
    (tmp_path / "double.py").write_text("def double(x):\n    return 2 * x\n")
    outputs = [output_of(program, tmp_path) for _ in range(2)]
    with open(tmp_path / "ccr_ray/method/trainers/sparse/row_math.py", "a") as source:
        source.write("# changed\n")
    assert [*outputs, output_of(program, tmp_path)] == ["4 0\n", "4 1\n", "4 0\n"]
