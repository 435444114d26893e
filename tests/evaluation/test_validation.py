import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccr_ray import DataOptions, recipe
from ccr_ray.data.concepts import ConceptList
from ccr_ray.evaluation.validation import default_folds, fold_numbers, validate
from ccr_ray.inputs.loading import load_problem
from ccr_ray.inputs.problems import vocabulary_problem
from ccr_ray.method.assessment import assess
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from tests import synthetic


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(2, 5))
def test_every_class_is_dealt_evenly_and_groups_stay_whole(labels, folds):
    y = np.array(labels)
    numbers = fold_numbers(y, None, folds, seed=0)
    for label in set(labels):
        assert np.ptp(np.bincount(numbers[y == label], minlength=folds)) <= 1
    groups = np.array([f"g{n % 7}" if n % 2 else None for n in range(len(y))], object)
    numbers = fold_numbers(y, groups, folds, seed=0)
    assert all(len(set(numbers[groups == group])) == 1 for group in set(groups) - {None})


def test_cross_validation_judges_every_image_by_a_model_that_saw_no_copy_of_it(tmp_path):
    """The images are noise, so a model can only memorise them. Each is there twice."""
    inputs = synthetic.write(tmp_path, sizes=(100, 10, 10), noise=50, dim=200, concepts=100)
    problem = load_problem(*inputs, DataOptions())
    problem = dataclasses.replace(problem, train=problem.train.take(np.arange(200) % 100))
    data = TrainingSet.of(problem)
    model = fit(data, problem.concepts, recipe(epochs=2, synthetic=0, radius=1, lr_concepts=0.01))
    judged = validate(model, data, problem, default_folds(problem))
    assert len(judged.outcome.labels) == 210
    assert judged.metrics.accuracy < 0.35 < 0.9 < assess(model, problem.train)[0].accuracy


@pytest.mark.parametrize("name", ["rules", "default"])
def test_folds_choose_their_own_phrases_so_random_labels_score_as_chance(name, tmp_path):
    """Folds that are given the phrases which all the images chose do far better than chance."""
    honest, leaked, file = [], [], tmp_path / "data.npz"
    config = recipe(name, epochs=1, min_batches=4, synthetic=0, trainer="plain")
    for rng in map(np.random.default_rng, range(4)):
        x, vectors = (synthetic.unit(rng.normal(size=(count, 128))) for count in (100, 2000))
        np.savez(file, train_x=x, train_y=np.arange(100) % 2, classes=["a", "b"])
        offered = ConceptList(tuple(f"phrase {n}" for n in range(2000)), vectors.astype(np.float32))
        problem = vocabulary_problem(file, offered, "phrases", DataOptions())
        data = TrainingSet.of(problem)
        model = fit(data, problem.concepts, config)
        chosen = dataclasses.replace(problem, concepts=model.as_concepts())
        honest.append(validate(model, data, problem, 4).metrics.accuracy)
        leaked.append(validate(model, data, chosen, 4).metrics.accuracy)
    assert np.mean(honest) < 0.55 < np.mean(leaked)  # two standard errors over chance
