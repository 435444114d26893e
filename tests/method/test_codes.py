import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccr_ray.method.codes import Coder, coder_for_length, soft_topk

SCORES = torch.tensor([[0.5, -0.7, 0.2, 0.3], [0.1, 0.0, -0.1, 0.2]])


@pytest.mark.parametrize(
    ("coder", "expected"),
    [
        (Coder("threshold", 0.25), [[0.5, 0, 0, 0.3], [0, 0, 0, 0]]),
        (Coder("abs_threshold", 0.25), [[0.5, -0.7, 0, 0.3], [0, 0, 0, 0]]),
        (Coder("topk", 2), [[0.5, 0, 0, 0.3], [0.1, 0, 0, 0.2]]),
    ],
)
def test_a_code_keeps_scores_and_passes_the_gradient_only_through_them(coder, expected):
    scores, expected = SCORES.clone().requires_grad_(), torch.tensor(expected)
    codes = coder(scores)
    codes.sum().backward()
    assert torch.equal(codes, expected)
    assert torch.equal(scores.grad, (expected != 0).float())


@given(st.sampled_from(["threshold", "abs_threshold", "topk"]), st.integers(1, 40))
def test_length_sets_the_average_number_kept(code, length):
    scores = torch.randn(50, 30, generator=torch.Generator().manual_seed(length))
    assert coder_for_length(code, length, scores)(scores).count_nonzero() == 50 * min(length, 30)


def test_a_narrow_soft_cut_is_the_hard_one():
    torch.testing.assert_close(soft_topk(SCORES, 2, 1e-4), Coder("topk", 2)(SCORES))


def test_raising_every_score_alike_opens_no_gate():
    scores = SCORES.clone().requires_grad_()
    codes = soft_topk(scores, 2, 0.1)
    codes.sum().backward()
    gates = torch.sigmoid((SCORES - torch.tensor([[0.25], [0.05]])) / 0.1)
    torch.testing.assert_close(codes, SCORES * gates)
    torch.testing.assert_close(scores.grad.sum(dim=1), gates.sum(dim=1), atol=1e-4, rtol=0)
