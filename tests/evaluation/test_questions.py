"""The choice of questions, on embeddings of known content."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import Rows
from ccr_ray.evaluation.questions import Pool, most_useful
from ccr_ray.inputs.sources import NoImages
from ccr_ray.method.config import recipe
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from tests import planted


@pytest.fixture(scope="module")
def pool():
    x, y, _ = planted.images(300, 0, noise=0.3)
    rows, names = Rows(x, y, np.arange(len(y))), (*planted.PARTS, *planted.NEVER_SHOWN)
    concepts = Concepts(names, np.eye(planted.DIM, dtype=np.float32)[: len(names)])
    config = recipe("rules", epochs=1, rule_size=2)
    model = fit(TrainingSet(rows, tuple(planted.CLASSES)), concepts, config)
    return Pool.of(model, rows, NoImages((("train", 0),), len(y)))


def first(count, pool, answers):
    return list(itertools.islice(most_useful(pool, answers), count))


def test_questions_are_near_the_cuts_of_concepts_that_weigh_and_spread_over_them(pool):
    questions, model = first(60, pool, {}), pool.model
    counts = Counter(question.concept for question in questions)
    assert set(counts) == set(planted.PARTS[:6])
    assert max(counts.values()) <= 20
    odds = (pool.scores - pool.cuts) / model.widths.numpy()
    distances = [abs(odds[q.position, model.concepts.index(q.concept)]) for q in questions]
    assert np.mean(distances) < 0.6 * abs(odds[:, :6]).mean()


def test_a_concept_that_was_asked_about_gives_way_to_the_others(pool):
    (question,) = first(1, pool, {})
    answers = {question.concept: dict.fromkeys(pool.names[:40])}
    assert question.concept not in {later.concept for later in first(10, pool, answers)}


def test_every_pair_is_asked_once_and_then_there_are_no_more(pool):
    few = replace(pool, rows=pool.rows.take(slice(9)), names=pool.names[:9], scores=pool.scores[:9])
    questions = list(most_useful(few, {"fins": {"train[2]": True, "train[3]": None}}))
    assert len(set(questions)) == len(questions) == 9 * 6 - 2
