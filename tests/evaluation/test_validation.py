import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccr_ray import DataOptions, recipe
from ccr_ray.core.concepts import Constraints, Crop, Pattern
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.evaluation.validation import default_folds, split_folds, validate
from ccr_ray.inputs.loading import load_problem
from ccr_ray.method.assessment import assess
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from tests import synthetic
from tests.evaluation.problems import noise, quick


def trained_and_judged(problem, config):
    data = TrainingSet.of(problem)
    return validate(fit(data, problem.concepts, config), data, problem, 4)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=60), st.integers(2, 5), st.booleans())
def test_each_row_is_in_one_fold_with_its_group_and_classes_are_spread(labels, folds, grouped):
    y = np.array(labels)
    groups = np.arange(len(y)) % (7 if grouped else len(y))
    splits = split_folds(y, groups, folds, seed=0)
    assert sorted(np.concatenate([fold for _, fold in splits])) == list(range(len(y)))
    for rest, fold in splits:
        assert len(rest) + len(fold) == len(y)
        assert not set(groups[rest]) & set(groups[fold])
    if not grouped and np.bincount(y).max() >= folds:
        counts = np.array([np.bincount(y[fold], minlength=4) for _, fold in splits])
        assert np.ptp(counts, axis=0).max() <= 1


def test_cross_validation_judges_every_image_by_a_model_that_saw_no_copy_of_it(tmp_path):
    """The images are noise, so a model can only memorise them. Each is there twice."""
    inputs = synthetic.write(tmp_path, sizes=(100, 10, 10), noise=50, dim=200, concepts=100)
    problem = load_problem(*inputs, DataOptions())
    problem = dataclasses.replace(problem, train=problem.train.take(np.arange(200) % 100))
    config = recipe("default", epochs=2, synthetic=0, radius=1, lr_concepts=0.01, trainer="plain")
    judged = trained_and_judged(problem, config)
    assert len(judged.outcome.labels) == 210
    assert judged.metrics.accuracy < 0.35 < 0.9 < assess(judged.model, problem.train)[0].accuracy


@pytest.mark.parametrize("name", ["rules", "default"])
def test_folds_choose_their_own_phrases_so_random_labels_score_as_chance(name):
    """Folds that are given the phrases which all the images chose do far better than chance."""
    honest, leaked = [], []
    for seed in range(3):
        problem = noise(seed, origin="vocabulary")
        judged = trained_and_judged(problem, quick(name))
        data, listed = TrainingSet.of(problem), dataclasses.replace(problem.concepts, origin="list")
        rules = fit(data, listed, quick("rules"))
        chosen = [rules.as_concepts().take(rules.in_use.nonzero()[:, 0].tolist())] * 4
        honest.append(judged.metrics.accuracy)
        leaked.append(validate(judged.model, data, problem, 4, by_fold=chosen).metrics.accuracy)
    assert np.mean(honest) < 0.55 < np.mean(leaked)  # two standard errors over chance


@pytest.mark.parametrize(
    "chosen",
    [
        {"origin": "model"},
        {"constraints": Constraints(fixed={"a": ["phrase 0"]})},
        {"patterns": {"phrase 0": Pattern("discovered")}},
        {"names": vocabulary()[:20]},  # as `ccr suggest` writes
    ],
)
def test_what_was_chosen_with_the_training_images_is_judged_on_validation_alone(chosen):
    problem = noise(0, phrases=20)
    assert default_folds(problem) == 4
    problem = dataclasses.replace(problem, concepts=dataclasses.replace(problem.concepts, **chosen))
    judged = trained_and_judged(problem, quick("rules"))
    assert (default_folds(problem), judged.folds, judged.model.origin) == (0, 0, "model")
    assert judged.positions.tolist() == problem.val.positions.tolist()


def test_an_example_of_a_concept_is_not_predicted_and_nor_is_its_group():
    problem = noise(0, phrases=20)
    drawn = {"phrase 0": Pattern("examples", crops=(Crop(3, 0), Crop(105, 0), Crop(None, 0)))}
    problem = dataclasses.replace(
        problem,
        concepts=dataclasses.replace(problem.concepts, patterns=drawn),
        train_groups=np.array([f"clip {row // 2}" for row in range(100)], object),
    )
    judged = trained_and_judged(problem, quick("rules"))
    assert set(range(120)) - set(judged.positions) == {2, 3, 105}


@settings(max_examples=12)
@given(
    st.integers(0, 1000),
    st.integers(4, 40),
    st.integers(2, 4),
    st.sampled_from([1, 2, 4, 300]),
    st.sampled_from(["list", "vocabulary"]),
    st.sampled_from(["rules", "default"]),
)
def test_small_weakly_labelled_sets_are_cross_validated(seed, size, classes, phrases, origin, name):
    """The folds' models then have a few concepts each, and not the same number."""
    problem = noise(seed, train=size, classes=classes, phrases=phrases, origin=origin)
    judged = trained_and_judged(problem, quick(name))
    assert sorted(judged.positions) == list(range(size + 20))
    assert judged.outcome.labels.tolist() == (judged.positions % classes).tolist()
    assert judged.outcome.reasons.shape == (size + 20, 3)
