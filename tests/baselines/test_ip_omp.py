import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccr_ray.baselines import ip_omp
from ccr_ray.baselines.ip_omp import Pursuit, direct_pursuit
from ccr_ray.data.concepts import read_concepts
from tests.synthetic import unit


def cone(count, dim, seed):
    return torch.from_numpy(unit(2 + np.random.default_rng(seed).normal(size=(count, dim))))


def dense(concepts, x, k):
    return Pursuit(concepts, k)(x).matrix(len(concepts)).to_dense().double()


@given(st.integers(1, 30), st.integers(1, 7), st.integers(0, 999))
def test_batched_and_direct_choose_alike(count, k, seed):
    concepts, x = cone(count, 8, seed), cone(3, 8, seed + 1000)
    codes = Pursuit(concepts, k)(x)
    for image, chosen, values in zip(x, codes.chosen, codes.values, strict=True):
        expected, fit = direct_pursuit(concepts, image, k)
        assert chosen.tolist() == expected
        np.testing.assert_allclose(values, fit, rtol=1e-5, atol=1e-6)


def test_each_choice_is_the_one_that_leaves_the_smallest_residual():
    concepts, x = cone(20, 12, 0).numpy(), cone(1, 12, 1).numpy()
    chosen = []
    for _ in range(5):
        rest = [i for i in range(20) if i not in chosen]
        chosen.append(
            min(rest, key=lambda i: np.linalg.lstsq(concepts[[*chosen, i]].T, x[0])[1][0])
        )
    assert Pursuit(torch.tensor(concepts), 5)(torch.tensor(x)).chosen[0].tolist() == chosen


def test_duplicate_concepts_change_no_fit():
    concepts, x = cone(4, 8, 0).float(), cone(40, 8, 1)
    repeated = torch.cat([concepts, concepts, -concepts])
    codes = dense(repeated, x, 6)
    assert (codes.count_nonzero(dim=1) == 4).all()
    projection = np.linalg.lstsq(concepts.double().numpy().T, x.numpy().T)[0].T @ concepts.numpy()
    np.testing.assert_allclose(codes @ repeated.double(), projection, atol=1e-5)


def test_an_image_that_is_a_concept_needs_only_that_one():
    concepts = cone(10, 8, 0)
    np.testing.assert_allclose(dense(concepts, concepts, 4), np.eye(10), atol=1e-6)


def test_chunks_and_a_list_too_long_for_a_gram_matrix_give_the_same_codes(monkeypatch):
    concepts, x = cone(30, 8, 0), cone(50, 8, 1)
    whole = dense(concepts, x, 4)
    monkeypatch.setattr(ip_omp, "_GRAM_CONCEPTS", 29)
    monkeypatch.setattr(ip_omp, "_WORKSPACE", {"cpu": 1})
    np.testing.assert_allclose(dense(concepts, x, 4), whole, atol=1e-6)


@pytest.mark.parametrize("row", [0, 2000])
def test_they_choose_alike_on_real_embeddings(test_data, row):
    concepts = torch.tensor(read_concepts(test_data / "clip-b32/concepts.npz").vectors)
    x = torch.tensor(np.load(test_data / "clip-b32/sun397.npz")["train_x"][row])
    assert Pursuit(concepts, 10)(x[None]).chosen[0].tolist() == direct_pursuit(concepts, x, 10)[0]


def test_no_batched_product_has_a_single_term():
    """PyTorch sends those to Triton on CUDA, which fails where there is no C compiler."""
    terms = set()

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__.strip("_") in ("matmul", "bmm") and args[0].dim() == 3:
                terms.add(args[0].shape[2])
            return function(*args, **kwargs or {})

    with Watching():
        Pursuit(cone(10, 8, 0), 4)(cone(5, 8, 1))
    assert terms - {0} == {2, 3}
