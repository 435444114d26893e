"""What the page shows of predictions: the confusions, one picture's reasons, a retraining."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from ccr_ray.core.errors import InputError
from ccr_ray.embedding.blanks import with_blanks
from ccr_ray.method.explanation import explain_embeddings, index_of
from ccr_ray.method.model import Embeddings, Model
from ccr_ray.report.highlights import data_uri, highlight
from ccr_ray.webapp.pictures import Pictures
from ccr_ray.webapp.session import Session, Trained

View = dict[str, Any]

_MATRIX_CLASSES, _MOST_PAIRS, _A_PAGE, _MOST_CONCEPTS = 20, 1000, 12, 12


def confusions(session: Session) -> View | None:
    """The matrix of the classes that are confused most, and the commonest of all confusions."""
    trained, classes = session.trained, session.problem.classes
    if trained.outcome is None:
        return None
    answers = np.stack([trained.outcome.labels.numpy(), trained.outcome.predictions.numpy()], 1)
    pairs, counts = np.unique(answers, axis=0, return_counts=True)
    wrong = [at for at in np.argsort(-counts, kind="stable") if pairs[at, 0] != pairs[at, 1]]
    by_trouble = dict.fromkeys([*pairs[wrong].ravel().tolist(), *range(len(classes))])
    shown = sorted(list(by_trouble)[:_MATRIX_CLASSES])
    cells = dict(zip(map(tuple, pairs.tolist()), counts.tolist(), strict=True))
    return {
        "images": len(answers),
        "wrong": counts[wrong].sum(),
        "folds": len(trained.held_out) - 1,
        "classes": [classes[number] for number in shown],
        "matrix": [[cells.get((label, given), 0) for given in shown] for label in shown],
        "pairs": [[*(classes[n] for n in pairs[at]), counts[at]] for at in wrong[:_MOST_PAIRS]],
    }


def cases(session: Session, pictures: Pictures, label: str, prediction: str, page: int) -> View:
    """The pictures of one cell of the matrix, each with its reasons."""
    trained, classes = session.trained, session.problem.classes
    if trained.outcome is None:
        raise InputError("The model is still being measured.")
    here = (trained.outcome.labels == index_of(label, classes, "class")) & (
        trained.outcome.predictions == index_of(prediction, classes, "class")
    )
    positions = np.concatenate([rows.positions for _, rows in trained.held_out])[here.numpy()]
    listed = []
    for position in positions[page * _A_PAGE :][:_A_PAGE].tolist():
        model = _judge(trained, position)
        (why,) = explain_embeddings(model, pictures.rows([position]), [""])
        reasons = [part.name for part in why.concepts[:3] if part.contribution > 0]
        tile = pictures.tiles(model, reasons[0] if reasons else "", [position])[0]
        listed.append({"tile": tile, "reasons": reasons})
    return {"cases": listed, "total": len(positions), "size": _A_PAGE}


def case(session: Session, pictures: Pictures, position: int) -> View:
    rows, model = pictures.rows([position]), _judge(session.trained, position)
    return _explained(model, rows, pictures.open(position), int(rows.y[0])) | {
        "tile": pictures.tiles(model, "", [position])[0],
        "byFold": model is not session.trained.pool.model,
    }


def dropped(session: Session, picture: Image) -> View:
    model, anchors = session.trained.pool.model, session.editor.anchors
    embedded = anchors.embed(picture)
    model = with_blanks(model, anchors.encoder.id.fingerprint or "", lambda: anchors.encoder)
    return _explained(model, embedded, picture) | {"source": data_uri(picture, 720)}


def result(session: Session, page: int) -> View | None:
    """The last retraining against the original model."""
    if (edited := session.trained.edited) is None:
        return None
    change, changed = edited.change, edited.change.pictures
    return vars(change) | {
        "pictures": changed[page * 2 * _A_PAGE :][: 2 * _A_PAGE],
        "total": len(changed),
        "size": 2 * _A_PAGE,
        "fixed": sum(picture.after == picture.label for picture in changed),
        "broken": sum(picture.before == picture.label for picture in changed),
        "trueBefore": edited.true_before,
        "warnings": edited.model.warnings,
    }


def _judge(trained: Trained, position: int) -> Model:
    """The model that did not learn from this picture, where there is one."""
    unseen = (model for model, rows in trained.held_out if position in rows.positions)
    return next(unseen, trained.pool.model)


def _explained(
    model: Model, embedded: Embeddings, picture: Image | None, label: int | None = None
) -> View:
    """With a `label` that is not the prediction, also what that class's rule did not find."""
    (why,) = explain_embeddings(model, embedded, [""])
    parts = why.concepts[:_MOST_CONCEPTS]
    missed = []
    if label is not None and model.params.rule_size and model.classes[label] != why.likeliest:
        found = {part.name for part in why.concepts}
        rule = [model.concepts[at] for at in model.weights[:, label].nonzero()[:, 0].tolist()]
        missed = [key for key in rule if key not in found]
    keys = [*(part.name for part in parts), *missed]
    highlights = []
    if keys and picture is not None and model.grid is not None:
        at = [model.concepts.index(key) for key in keys]
        maps: NDArray[np.float32] = model.region_scores(embedded, at)[0].T.numpy()
        highlights = [highlight(scores, model.grid, picture.size) for scores in maps]
    return {
        "prediction": why.likeliest,
        "probability": why.probability,
        "unfamiliar": why.unfamiliar,
        "biasDecides": why.bias_decides,
        "concepts": parts,
        "missed": missed,
        "highlights": list(zip(keys, highlights, strict=False)),
    }
