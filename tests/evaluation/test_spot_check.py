"""The honest figure for how true reasons are."""

import numpy as np
import pytest

from ccr_ray.evaluation.questions import Question
from ccr_ray.evaluation.spot_check import compare_reasons, true_reasons

REASONS = [Question(f"{n}.png", n, "a tail", n.to_bytes(2)) for n in range(500)]


def figure(said):
    return true_reasons(REASONS, {"a tail": {f"{n}.png": answer for n, answer in said.items()}})


def test_a_whole_sample_has_wilsons_interval():
    found = figure({n: n < 81 for n in range(263)})  # Newcombe (1998), table I
    assert (found.answers, found.unanswered, found.share) == (263, 0, 81 / 263)
    assert (found.low, found.high) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_unanswered_reasons_widen_it_and_skipped_ones_do_not():
    said = {n: n % 5 > 0 for n in range(100) if n % 10 != 3}
    open_, skipped = figure(said), figure(dict.fromkeys(range(100)) | said)
    assert (open_.unanswered, skipped.unanswered, open_.share) == (10, 0, skipped.share)
    assert open_.low < skipped.low < skipped.high < open_.high


def test_answers_that_were_picked_out_give_no_figure():
    assert figure({}) is None
    assert figure(dict.fromkeys(range(7, 500, 9), False)) is None


def test_before_is_not_measured_on_the_reasons_that_survive():
    """The new model dropped just the false reasons, so the survivors are all true."""
    true = {f"{n}.png": n % 4 > 0 for n in range(100)}
    after = [reason for reason in REASONS if reason.position % 4]
    survivors = compare_reasons(REASONS, after, {"a tail": {i: a for i, a in true.items() if a}})
    assert [question.position for question in survivors.pending] == list(range(0, 100, 4))
    assert survivors.words[2] == "Check 25 more reasons to compare the two."
    both = compare_reasons(REASONS, after, {"a tail": true})
    assert (both.before.share, both.after.share, both.pending) == (0.75, 1, [])
    assert "helped" in both.words[2]
    assert "harm" in compare_reasons(after, REASONS, {"a tail": true}).words[2]
    assert "Every reason" in compare_reasons(after[:9], after[:8], {"a tail": true}).words[2]


def test_the_interval_holds_the_truth_even_if_the_false_reasons_go_unanswered():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        true = rng.random(60) < 0.7
        found = figure({n: bool(t) for n, t in enumerate(true) if t or rng.random() < 0.5})
        covered += found.low <= 0.7 <= found.high
    assert covered >= 90
