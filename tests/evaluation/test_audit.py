import csv
import dataclasses
import math

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.problem import Rows
from ccr_ray.evaluation.audit import audit_concepts, write_audit
from ccr_ray.io.storage import Location
from ccr_ray.workflows.audit import summarise
from tests.evaluation import problems
from tests.synthetic import unit


def rows_of(x):
    return Rows(x.astype(np.float16), np.zeros(len(x), np.int64), 100 + np.arange(len(x)))


@pytest.fixture
def planted():
    """The second concept has turned into the first, and no image has any of the third."""
    axes = np.eye(4)
    model = problems.model(["tail", "=fur", "dogs", "paw"], axes, axes[[0, 0, 2, 3]], k=2)
    model = dataclasses.replace(model, weights=model.weights + 1)
    return audit_concepts(model, rows_of(np.repeat(unit(np.array([[3, 0, 0, 1.0]])), 100, axis=0)))


def test_planted_faults_are_found(planted):
    tail, fur, dogs, paw = planted
    assert (fur.keeps_phrase, fur.nearest_phrase, fur.duplicate_of) == (False, "tail", "tail")
    assert fur.text_drift == fur.deviation == pytest.approx(math.sqrt(2))
    assert (tail.keeps_phrase, tail.firing_rate, tail.dead) == (True, 1, False)
    assert (dogs.dead, dogs.class_name, dogs.duplicate_of) == (True, "dog", None)
    assert paw.class_name is None
    summary = summarise(planted)
    counts = summary.lost_phrase, summary.dead, summary.near_duplicates, summary.class_names
    assert counts == (1, 2, 2, 1)


def test_the_file_has_the_doubts_that_the_other_columns_show(planted, tmp_path):
    write_audit(planted, Location.of(tmp_path / "audit.csv"))
    rows = csv.DictReader((tmp_path / "audit.csv").read_text().splitlines())
    assert [row["doubts"] for row in rows] == [
        *("duplicate", "drifted; duplicate", "never found; restates the class", "never found")
    ]


@pytest.mark.parametrize(
    ("yeses", "noes", "marks"),
    [(0, 0, ["drifted"]), (2, 1, []), (9, 2, []), (5, 4, ["often wrong", "drifted"])],
)
def test_labels_of_the_images_where_it_is_found_decide(yeses, noes, marks):
    """The first concept has drifted to the second's phrase, and is found in the first 20 rows."""
    model = problems.model(["tail", "fur"], np.eye(3)[:2], [[0, 1, 0], [0, 0, 1]])
    model = dataclasses.replace(model, unconfirmed=["fur"])
    rows = rows_of(np.repeat(np.eye(3)[1:], 20, axis=0))
    at = np.r_[: yeses + noes, 20:30]  # A no where it is not found is no fault.
    shown = (at < yeses)[:, None]
    labels = ConceptLabels(rows.positions[at], ("tail",), shown, np.ones_like(shown))
    val, train = rows.take(slice(3)), rows.take(slice(3, None))
    tail, fur = audit_concepts(model, val, labels, train)
    assert [doubt.mark for doubt in tail.doubts] == marks
    assert ("no for 4 of the 9" in str(tail.doubts)) == (noes == 4)
    assert [doubt.mark for doubt in fur.doubts] == ["unconfirmed"]


def test_a_few_images_call_no_concept_dead():
    model = problems.model(["tail", "fur", "paw"], np.eye(3), np.eye(3), k=1)
    model = dataclasses.replace(model, weights=model.weights + 1)
    audits = audit_concepts(model, rows_of(np.repeat(np.eye(3)[:1], 15, axis=0)))
    assert [(a.firing_rate, a.dead) for a in audits] == [(1, False), (0, False), (0, False)]


def test_the_file_keeps_text_as_text(planted, tmp_path):
    write_audit(planted, Location.of(tmp_path / "audit.csv"))
    rows = list(csv.DictReader((tmp_path / "audit.csv").read_text().splitlines()))
    assert [row["concept"] for row in rows] == ["tail", "'=fur", "dogs", "paw"]
    assert "auroc_after" not in rows[0]


def test_chunks_give_what_whole_matrices_do(monkeypatch):
    monkeypatch.setattr("ccr_ray.evaluation.audit._MOST_SCORES", 2**20)
    rng = np.random.default_rng(0)
    texts = unit(rng.normal(size=(600, 8)))
    refined = unit(texts + 0.15 * rng.normal(size=texts.shape))
    rows = rows_of(unit(rng.normal(size=(4100, 8))))
    names = [f"concept {i}" for i in range(600)]
    shown, known = rng.random((2, 50, 2)) < 0.6
    labels = ConceptLabels(rows.positions[-50:], ("concept 599", "gone"), shown, known)
    audits = audit_concepts(problems.model(names, texts, refined, k=3), rows, labels)

    x = unit(rows.x.astype(float))
    before, after = (np.argsort(-v @ x.T)[:, :10] for v in (texts, refined))
    changed = [len(set(new) - set(old)) / 10 for old, new in zip(before, after, strict=True)]
    firings = np.bincount(np.argsort(-x @ refined.T)[:, :3].ravel(), minlength=600)
    assert [a.top_images_changed for a in audits] == pytest.approx(changed)
    assert [a.firing_rate for a in audits] == pytest.approx(firings / 4100)
    assert [a.nearest_phrase for a in audits] == [names[i] for i in (refined @ texts.T).argmax(1)]
    truth, seen = shown[known[:, 0], 0], x[-50:][known[:, 0]]
    assert audits[599].auroc_before == pytest.approx(roc_auc_score(truth, seen @ texts[599]))
    assert audits[599].auroc_after == pytest.approx(roc_auc_score(truth, seen @ refined[599]))
    assert summarise(audits).scored == 1


def test_a_lone_concept_keeps_its_phrase_and_has_no_twin():
    (only,) = audit_concepts(problems.model(["a"], [[1, 0]], [[0, 1]]), rows_of(np.eye(2)))
    assert (only.keeps_phrase, only.duplicate_of) == (True, None)


def test_labels_that_are_all_yes_give_counts_and_no_auroc():
    rows, yes = rows_of(np.eye(2)), np.ones((2, 1), bool)
    labels = ConceptLabels(rows.positions, ("a",), yes, yes)
    (only,) = audit_concepts(problems.model(["a"], [[1, 0]], [[0, 1]]), rows, labels)
    assert (only.labelled_images, only.positive_images, only.auroc_after) == (2, 2, None)
