"""Accuracy on real embeddings: the floor under the default recipe, with no search."""

import pytest

import ccr_ray


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "floor"), [("sun397", 0.61), ("caltech101", 0.92), ("oxford_flowers", 0.88)]
)
def test_ten_concepts_are_enough(name, floor, test_data, tmp_path):
    folder = test_data / "clip-b32"
    val = ccr_ray.train(folder / f"{name}.npz", concepts=folder / "concepts.npz", out=tmp_path).val
    assert val.accuracy >= floor
    assert val.ael == 10
    assert val.text_drift <= val.max_deviation <= 0.1
