import dataclasses

import numpy as np
import pytest

from ccr_ray import InputError
from ccr_ray.comparison.run import split_again, with_test
from ccr_ray.method.sketches import sketches
from tests.evaluation import problems

PROBLEM = problems.problem()
MODEL = dataclasses.replace(
    problems.model(["a"], np.eye(1, 24), np.eye(1, 24)), training_sketches=sketches(PROBLEM.train.x)
)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_without_a_test_split_no_group_lies_in_two_splits(seed):
    groups = np.array([f"patient {at // 5}" for at in range(300)], object)
    given = dataclasses.replace(
        PROBLEM, test=None, train_groups=groups[:200], val_groups=groups[200:]
    )
    first = with_test(given, None)
    problem = split_again(first, seed)
    assert problem.test is PROBLEM.val
    assert (problem.val.digest() == first.val.digest()) == (seed == 0)
    assert sorted([*problem.train.positions, *problem.val.positions]) == list(range(200))
    assert not set(groups[problem.train.positions]) & set(groups[problem.val.positions])


@pytest.mark.parametrize("test", [None, PROBLEM.train.take(slice(50))])
def test_a_saved_model_needs_test_images_that_are_new_to_it(test):
    with pytest.raises(InputError, match=r"new to --model|learned from all 50"):
        with_test(dataclasses.replace(PROBLEM, test=test), MODEL)


def test_a_saved_models_training_images_are_left_out_of_the_test():
    x = np.concatenate([PROBLEM.train.x[:10], PROBLEM.test.x[10:]])
    problem = dataclasses.replace(PROBLEM, test=dataclasses.replace(PROBLEM.test, x=x))
    assert with_test(problem, MODEL).test.digest() == PROBLEM.test.take(slice(10, None)).digest()
