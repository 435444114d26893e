import math

import numpy as np
import pytest
import torch

from ccr_ray.core.concepts import ConceptLabels, Concepts, Constraints, Pattern
from ccr_ray.evaluation.control import judge, random_concepts
from ccr_ray.evaluation.intervals import paired_difference, share_interval
from ccr_ray.method.metrics import Outcome
from tests.synthetic import unit


def outcome(correct, labels=None):
    correct = torch.as_tensor(correct, dtype=torch.bool)
    labels = torch.zeros(len(correct), dtype=torch.int64) if labels is None else labels
    return Outcome(labels, torch.where(correct, labels, labels + 1), correct)


def first(count, of=1000):
    return outcome(np.arange(of) < count)


def test_the_interval_is_that_of_the_paired_differences():
    rng = np.random.default_rng(0)
    ours = rng.random(4000) < 0.7
    theirs = ours ^ (rng.random(4000) < 0.1)
    gaps = ours.astype(float) - theirs
    half = 1.96 * gaps.std() / math.sqrt(len(gaps))
    found = paired_difference([outcome(ours)], [outcome(theirs)])
    assert found.mean == pytest.approx(gaps.mean())
    assert found.low == pytest.approx(gaps.mean() - half, abs=half / 10)
    assert found.high == pytest.approx(gaps.mean() + half, abs=half / 10)


def test_seeds_that_disagree_widen_the_interval():
    steady = paired_difference([first(550)] * 3, [first(500)])
    unsteady = paired_difference([first(350), first(550), first(750)], [first(500)])
    assert steady.mean == pytest.approx(unsteady.mean)
    assert unsteady.low < 0 < steady.low


def test_balanced_accuracy_lets_a_rare_class_decide():
    labels = (torch.arange(1100) >= 1000).long()
    common = outcome(labels == 0, labels)
    both = outcome(torch.arange(1100) >= 300, labels)
    assert not judge([both], [common], balanced=False, split="test").beats_random
    verdict = judge([both], [common], balanced=True, split="test")
    assert verdict.beats_random
    assert (verdict.accuracy, verdict.random_accuracy) == pytest.approx((0.85, 0.5))
    assert verdict.interval[0] < 0.35 < verdict.interval[1]


@pytest.mark.parametrize(
    ("right", "beats", "words"),
    [
        (600, True, "beat random directions: 60.0% against 50.0% accuracy on 1,000 validation"),
        (501, False, "do not clearly beat"),
        (500, False, "do not clearly beat"),
        (400, False, "do worse than"),
    ],
)
def test_the_verdict_follows_the_interval(right, beats, words):
    verdict = judge([first(right)], [first(500)], balanced=False, split="val")
    assert verdict.beats_random is beats
    assert words in verdict.words


@pytest.mark.parametrize("disagreements", [0, 3])
def test_a_small_sample_is_blamed_and_not_the_concepts(disagreements):
    ours, theirs = (outcome(np.roll(np.arange(27) < 22, by)) for by in (0, disagreements))
    words = judge([ours], [theirs], balanced=False, split="val").words
    assert "too few images" in words
    assert "Try concepts" not in words


def test_outcomes_of_other_images_are_not_paired():
    with pytest.raises(ValueError, match="same images"):
        paired_difference([first(5, of=10)], [first(5, of=11)])


def test_random_concepts_are_seeded_unit_directions_with_no_common_cone():
    real = Concepts(tuple(map(str, range(400))), np.full((400, 64), 0.125, np.float32))
    drawn = random_concepts(real, 1)
    np.testing.assert_allclose(np.linalg.norm(drawn.vectors, axis=1), 1, atol=1e-6)
    assert np.linalg.norm(drawn.vectors.mean(axis=0)) < 2 / math.sqrt(400)
    np.testing.assert_array_equal(drawn.vectors, random_concepts(real, 1).vectors)
    assert not np.allclose(drawn.vectors, random_concepts(real, 2).vectors)


def test_the_control_differs_in_the_phrases_own_directions_alone():
    rng, names = np.random.default_rng(0), tuple(map(str, range(200)))
    vectors = unit(rng.normal(size=(500, 256)) + 2).astype(np.float32)  # in a cone, as texts are
    real = Concepts(
        names,
        vectors[:200],
        Constraints({"cat": ["1"]}, forbidden={"dog": ["2"]}),
        patterns={"0": Pattern("discovered")},
        labels=ConceptLabels(np.arange(1), ("1",), *np.ones((2, 1, 1), bool)),
        background=vectors[200:],
    )
    drawn = random_concepts(real, 0)
    assert [name for name, value in vars(real).items() if value is not vars(drawn)[name]] == [
        "vectors"
    ]
    np.testing.assert_array_equal(drawn.vectors[0], real.vectors[0])
    ours, theirs = (unit(c.vectors[1:] - real.background.mean(axis=0)) for c in (real, drawn))
    assert abs((ours * theirs).sum(axis=1).mean()) < 0.03
    assert np.linalg.norm(theirs.mean(axis=0)) < 2 / math.sqrt(200)


def test_a_shares_interval_counts_images_and_seeds_and_never_closes():
    true = np.arange(400) < 200
    together = np.stack(
        [3 * true, np.full(400, 3)]
    )  # An image's reasons are all true or all false.
    half = 1.96 * 0.5 / 400**0.5
    assert share_interval([together]) == pytest.approx((0.5 - half, 0.5 + half), abs=0.005)
    assert share_interval([together, together[[1, 1]]])[1] == 1
    assert share_interval([np.ones((2, 20), int)]) == pytest.approx((20 / (20 + 1.96**2), 1), 1e-4)
    assert share_interval([np.zeros((2, 20), int)]) is None
