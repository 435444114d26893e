"""A comparison's splits: one test set, and a training set for each seed."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.data.splits import make_splits
from ccr_ray.inputs.for_model import is_own_data, without_training_images
from ccr_ray.inputs.references import with_labels
from ccr_ray.method.model import Model

log = logging.getLogger(__name__)


def with_test(problem: Problem, saved: Model | None) -> Problem:
    """With test images that neither trained nor chose any method, `saved` included."""
    test = problem.test
    if saved is not None:
        if test is not None and not is_own_data(saved, problem.train, problem.val, problem.encoder):
            unseen = without_training_images(saved, test, problem.encoder)
            # Where it learned from most of them, the rest are its validation images.
            test = unseen if 2 * len(unseen) > len(test) else None
        if test is None:
            raise InputError(
                "The data has no test images that are new to --model, and those that trained or "
                "chose a model cannot test it. Add a test split of new images, or leave out "
                "--model."
            )
    if test is not None:
        return replace(problem, test=test)
    log.warning("The data has no test split, so %d images are held out as one.", len(problem.val))
    rest = replace(problem, val=problem.val.take(slice(0)), test=problem.val)
    return split_again(rest, problem.split_config.seed)


def split_again(problem: Problem, seed: int) -> Problem:
    """Hold validation out anew, as `ccr train --seed` does. Groups and duplicates stay together."""
    config, groups = problem.split_config, None
    pool = Rows.joined([problem.train, problem.val])
    if problem.train_groups is not None and problem.val_groups is not None:
        groups = np.empty(pool.positions.max() + 1, problem.train_groups.dtype)
        groups[problem.train.positions] = problem.train_groups
        groups[problem.val.positions] = problem.val_groups[: len(problem.val)]
    thinned = config.train_fraction < 1 and len(problem.val)  # Train must keep its size.
    train, val, _ = make_splits(
        {"train": pool.take(np.argsort(pool.positions))},
        groups=groups,
        val_fraction=len(problem.val) / len(pool) if thinned else config.val_fraction,
        seed=seed,
        group_duplicates=config.group_duplicates,
        group_folders=config.group_folders,
    )
    problem = replace(problem, train=train, val=val)
    if groups is not None:
        problem = replace(
            problem, train_groups=groups[train.positions], val_groups=groups[val.positions]
        )
    return with_labels(problem, problem.references.labels)
