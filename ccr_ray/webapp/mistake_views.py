"""What the page shows of predictions: the confusions, and the reasons for one image.

The confusions count held-out predictions. Reasons are always those of the model under review, as
only its concepts can be corrected.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from ccr_ray.core.errors import InputError
from ccr_ray.embedding.blanks import with_blanks
from ccr_ray.method.explanation import explain_embeddings, index_of
from ccr_ray.method.model import Embeddings, Model
from ccr_ray.method.tensors import as_tensor
from ccr_ray.report.highlights import data_uri, highlight
from ccr_ray.webapp.review_views import View, page_of
from ccr_ray.webapp.session import Session, Trained

_MATRIX_CLASSES, _MOST_PAIRS, _MOST_CONCEPTS = 20, 1000, 12


def confusions(session: Session, *, learnt: bool) -> View | None:
    """The matrix of the classes that are confused most, and the commonest of all confusions."""
    trained, classes = session.trained, session.problem.classes
    if trained.held_out is None:
        return None
    table = _predictions(trained, learnt)
    pairs, counts = np.unique(table[:, 1:], axis=0, return_counts=True)
    wrong = [at for at in np.argsort(-counts, kind="stable") if pairs[at, 0] != pairs[at, 1]]
    by_trouble = dict.fromkeys([*pairs[wrong].ravel().tolist(), *range(len(classes))])
    shown = sorted(list(by_trouble)[:_MATRIX_CLASSES])
    cells = dict(zip(map(tuple, pairs.tolist()), counts.tolist(), strict=True))
    return {
        "images": len(table),
        "wrong": counts[wrong].sum(),
        "folds": trained.held_out.folds,
        "classes": [classes[number] for number in shown],
        "matrix": [[cells.get((label, given), 0) for given in shown] for label in shown],
        "pairs": [[*(classes[n] for n in pairs[at]), counts[at]] for at in wrong[:_MOST_PAIRS]],
    }


def cases(session: Session, label: str, prediction: str, page: int, *, learnt: bool) -> View:
    """The images of one cell of the matrix, each with the model's own prediction and reasons."""
    trained, images = session.trained, session.images
    model, table = trained.pool.model, _predictions(trained, learnt)
    cell = [index_of(name, model.classes, "class") for name in (label, prediction)]
    found, listed = page_of(table[(table[:, 1:] == cell).all(axis=1), 0].tolist(), page), []
    for position in found["items"]:
        (why,) = explain_embeddings(model, images.rows([position]), [""])
        reasons = [part.name for part in why.reasons]
        (tile,) = images.tiles(model, reasons[0] if reasons else "", [position])
        listed.append({"tile": tile, "prediction": why.likeliest, "reasons": reasons})
    return found | {"items": listed}


def case(session: Session, position: int) -> View:
    trained, images = session.trained, session.images
    rows, model, table = images.rows([position]), trained.pool.model, _predictions(trained, False)
    return _explained(model, rows, images.open(position), int(rows.y[0])) | {
        "tile": images.tiles(model, "", [position])[0],
        "heldOut": next((model.classes[n] for n in table[table[:, 0] == position, 2]), None),
    }


def dropped(session: Session, image: Image) -> View:
    model, anchors = session.trained.pool.model, session.editor.anchors
    embedded = anchors.embed(image)
    model = with_blanks(model, anchors.encoder.id.fingerprint or "", lambda: anchors.encoder)
    return _explained(model, embedded, image) | {"source": data_uri(image, 720)}


def _predictions(trained: Trained, learnt: bool) -> NDArray[np.int64]:
    """Each image's position, class and prediction: held out, or for images it `learnt` from."""
    pool, held_out = trained.pool, trained.held_out
    if learnt:
        given = pool.model.head(pool.model.codes_of(as_tensor(pool.scores))).argmax(dim=1)
        return np.c_[pool.rows.positions, pool.rows.y, given]
    if held_out is None:
        raise InputError("The model is still being measured.")
    return np.c_[held_out.positions, held_out.outcome.labels, held_out.outcome.predictions]


def _explained(
    model: Model, embedded: Embeddings, image: Image | None, label: int | None = None
) -> View:
    """With the image's `label`, also what that class's rule did not find."""
    (why,) = explain_embeddings(model, embedded, [""])
    parts, missed, highlights = why.concepts[:_MOST_CONCEPTS], [], []
    if label is not None and model.has_rules:
        rule = [model.concepts[at] for at in model.weights[:, label].nonzero()[:, 0].tolist()]
        missed = [key for key in rule if key not in {part.name for part in why.concepts}]
    keys = [*(part.name for part in parts), *missed]
    if keys and image is not None and model.grid is not None:
        maps = model.region_scores(embedded, [model.concepts.index(key) for key in keys])[0].T
        highlights = [highlight(scores, model.grid, image.size) for scores in maps.numpy()]
    return {
        "prediction": why.likeliest,
        "probability": why.probability,
        "cautions": why.cautions,
        "concepts": parts,
        "missed": missed,
        "highlights": list(zip(keys, highlights, strict=False)),
    }
