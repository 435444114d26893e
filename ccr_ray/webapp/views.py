"""The page's API. Each public function answers the request of its name, whose JSON it takes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from pydantic import Field, FiniteFloat, NonNegativeInt

from ccr_ray.core.errors import InputError
from ccr_ray.data.wording import wording_warnings
from ccr_ray.embedding.blanks import with_blanks
from ccr_ray.evaluation.doubts import Doubt, doubts
from ccr_ray.evaluation.questions import ROUND, Pool, most_useful, to_set_cut, unasked
from ccr_ray.evaluation.spot_check import compare_reasons, true_reasons
from ccr_ray.method.explanation import NAMES_DOUBTFUL, explain_embeddings, index_of
from ccr_ray.method.model import Embeddings, Model
from ccr_ray.report.highlights import data_uri, highlight
from ccr_ray.webapp.images import Drawn, Tile
from ccr_ray.webapp.journal import ACTION, Answer, Name
from ccr_ray.webapp.session import Session, rules_of

View = dict[str, Any]
Page = NonNegativeInt
Watched = Sequence[tuple[str, str]]  # the concept and image of each question in view
Boxes = Annotated[Sequence[Drawn], Field(max_length=50)]

_A_PAGE, _CLASSES_A_PAGE, _CONCEPTS_A_CLASS, _CROPS = 12, 10, 8, 4
_MATRIX_CLASSES, _MOST_CONFUSIONS = 20, 1000
_UNNAMED = Doubt("unnamed", "It was discovered in the images. Give it a name if you recognise it.")


def state(session: Session, watch: Watched = ()) -> View:
    """What the header and the bar show. Every open tab polls this."""
    jobs = session.jobs.waiting[:]  # Read first: once no job is left, its result is in place.
    work, given, trained = session.work, session.answers, session.trained
    correct = trained.held_out and trained.held_out.outcome.correct.tolist()
    before = trained.edited and trained.edited.change.before
    return {
        "model": trained.number,
        "job": jobs[0] if jobs else None,
        "busy": any(job.task != "measure" for job in jobs),
        "failure": session.jobs.failure,
        "accuracy": correct and {"right": sum(correct), "images": len(correct), "before": before},
        "trueReasons": true_reasons(trained.checked.reasons, given),
        "unconfirmed": trained.pool.model.unconfirmed,
        "waiting": session.waiting,
        "answered": work.answered,
        "untrained": session.untrained,
        "saved": session.is_saved,
        "command": session.command,
        "names": list(work.names.items()),
        "changes": [item for item in work.actions.items() if not isinstance(item[1], Answer)],
        "actions": len(work.actions),
        "answers": [given.get(key, {}).get(image, "") for key, image in watch],
    }


def act(
    session: Session, action: View, position: int = -1, boxes: Boxes = (), watch: Watched = ()
) -> View:
    if "image" in action or "examples" in action:  # A name could be any file on this machine.
        raise InputError("An image is given by its position.")
    if action.get("do") == "answer":
        action["image"] = session.images.name(position)
    if action.get("do") == "add":
        action["examples"] = [(one.image, one.box) for one in map(session.images.example, boxes)]
    place = session.take(ACTION.validate_python(action))
    return state(session, watch) | {"taken": (place, session.journal.actions[place])}


def retrain(session: Session, save: bool = False, watch: Watched = ()) -> View:
    session.retrain(save=save)
    return state(session, watch)


def answers(session: Session, page: Page = 0) -> View:
    """The answers given on the page, the latest first, each with its place in the journal."""
    given = [item for item in session.work.actions.items() if isinstance(item[1], Answer)]
    return _page(given[::-1], page, lambda one: (*one, session.images.positions.get(one[1].image)))


def result(session: Session, page: Page = 0) -> View | None:
    """The last retraining against the original model, with a page of the changed concepts."""
    trained, original = session.trained, session.editor.checked
    if (edited := trained.edited) is None:
        return None
    keys = {name: key for key, name in trained.work.names.items()}
    cards = [(keys.get(c.name, c.name), c.words, c.not_followed[:ROUND]) for c in edited.concepts]
    return _page(cards, page) | {
        "accuracy": edited.change.words,
        "truth": compare_reasons(original.reasons, trained.checked.reasons, session.answers).words,
        "warnings": edited.model.warnings,
    }


def changed(session: Session, page: Page = 0) -> View:
    """The validation images for which the retrained model's own prediction is new."""
    edited = session.trained.edited
    return _page([one for one in edited.change.pictures if not one.by_fold] if edited else [], page)


def rules(session: Session, query: str = "", page: Page = 0, doubtful: bool = False) -> View:
    pool, work, marks = session.trained.pool, session.work, _doubts(session)
    model, matching = pool.model, []
    for label, rule in rules_of(model).items():
        keys = list(rule)[: None if model.has_rules else _CONCEPTS_A_CLASS]
        found = any(query.casefold() in text.casefold() for text in (label, *map(work.name, keys)))
        if found and (any(marks[key] for key in keys) or not doubtful):
            matching.append((label, keys))

    def line(label: str, key: str) -> View:
        own = np.flatnonzero(pool.rows.y == model.classes.index(label))
        listed = own[np.argsort(-pool.column(key)[own])][: pool.found(key)[own].sum()]
        # The crops go from the clearest to the faintest, as the clearest alone would flatter it.
        crops = [part[0] for part in np.array_split(listed, _CROPS) if len(part)]
        return {
            "key": key,
            "doubts": marks[key],
            "weight": rules_of(model)[label][key],
            "found": [len(listed), len(own)],
            "leaving": key not in work.by_key.rule.get(label, work.keys)
            or key in work.by_key.forbid.get(label, ()),
            "tiles": _tiles(session, pool, key, crops),
        }

    def card(item: tuple[str, list[str]]) -> View:
        label, keys = item
        joining = [key for key in work.by_key.rule.get(label, ()) if key not in keys]
        return {"label": label, "concepts": [line(label, key) for key in keys], "joining": joining}

    notices = {"warnings": model.warnings, "notice": model.names_doubtful and NAMES_DOUBTFUL}
    return _page(matching, page, card, _CLASSES_A_PAGE) | notices


def concepts(session: Session) -> list[View]:
    """Every remaining concept, including those that no rule uses."""
    model = session.trained.pool.model
    uses = dict(zip(model.concepts, (model.weights > 0).sum(dim=1).tolist(), strict=True))
    return [
        {
            "key": key,
            "source": "examples" if key in session.work.by_key.examples else model.source(key),
            "classes": uses.get(key),
            "answers": sum(said is not None for said in session.answers.get(key, {}).values()),
        }
        for key in session.work.keys
    ]


def concept(session: Session, key: str) -> View:
    pool, edits, waiting = session.pool_with(key), session.work.by_key, key in session.waiting
    model, found = pool.model, _finds(session, pool, key, edits.cuts.get(key))
    if waiting:
        asked = to_set_cut(pool, session.answers, key)
        found["tiles"] = [session.images.tile(model, key, one.position) for one in asked]
    # The slider's scores go far enough down to show what the cut misses, and no further.
    ladder = np.sort(pool.column(key))[::-1][: max(3 * found["listed"], 5 * ROUND)]
    labels = model.classes if model.has_rules else []
    return found | {
        "doubts": _doubts(session).get(key, []),
        "waiting": waiting,
        "ladder": ladder if model.has_presence else [],
        "moved": edits.cuts.get(key, model.constraints.cuts.get(key)) is not None,
        "rules": [[name, edits.rule.get(name) or session.trained_rule(name)] for name in labels],
    }


def preview(session: Session, phrase: Name = "", boxes: Boxes = ()) -> View:
    """What a phrase or some examples would find."""
    if not (phrase or boxes):
        raise InputError("Type a phrase, or draw a box.")
    key, examples = "your examples" if boxes else phrase, tuple(map(session.images.example, boxes))
    warnings = wording_warnings([phrase]) if phrase else []
    return _finds(session, session.pool_with(key, examples), key) | {"warnings": warnings}


def borderline(session: Session, key: str, cut: FiniteFloat) -> View:
    pool = session.pool_with(key)
    above, below = np.split(np.argsort(-pool.column(key)), [(pool.column(key) > cut).sum()])
    return {
        "above": _tiles(session, pool, key, above[-_CROPS:]),
        "below": _tiles(session, pool, key, below[:_CROPS]),
    }


def questions(session: Session, key: str = "", check: bool = False) -> View:
    """A round about `key`, or about the concept that needs it most, or a spot check."""
    trained, original = session.trained, session.editor.checked
    given, remaining = session.answers, set(session.work.keys)
    check = check or not trained.pool.model.has_rules
    useful = (q.concept for q in most_useful(trained.pool, given) if q.concept in remaining)
    if key := "" if check else key or next(itertools.chain(session.waiting, useful), ""):
        pool = session.pool_with(key)
        asked = (to_set_cut if key in session.waiting else most_useful)(pool, given, key)
        pairs = [(pool.model, question) for question in itertools.islice(asked, ROUND)]
    else:  # The original's reasons are checked too, or "before" would count only the survivors.
        models = dict.fromkeys(original.reasons, original.model)
        models |= {q: trained.pool.model for q in trained.checked.reasons if q.concept in remaining}
        pairs = [(models[question], question) for question in unasked(given, list(models))[:ROUND]]
    return {
        "concept": key or None,
        "tiles": [session.images.tile(model, q.concept, q.position) for model, q in pairs],
        "about": [_about(pool.model, key)] if key else [_about(m, q.concept) for m, q in pairs],
    }


def browse(session: Session, label: str, page: Page = 0) -> View:
    """A class's training images, on which to draw examples."""
    train, model = session.problem.train, session.trained.pool.model
    own = train.positions[train.y == index_of(label, model.classes, "class")].tolist()
    return _page(own, page, lambda at: session.images.tile(model, "", at), 2 * _A_PAGE)


def mistakes(session: Session, training: bool = False) -> View | None:
    """The confusion matrix of the most confused classes, and the commonest confusions."""
    held_out, classes = session.trained.held_out, session.problem.classes
    if held_out is None:
        return None
    cells = Counter((label, given) for _, label, given in _predictions(session, training).tolist())
    wrong = [(*pair, count) for pair, count in cells.most_common() if pair[0] != pair[1]]
    ranked = dict.fromkeys([*(at for pair in wrong for at in pair[:2]), *range(len(classes))])
    shown = sorted(list(ranked)[:_MATRIX_CLASSES])
    return {
        "images": cells.total(),
        "wrong": sum(count for *_, count in wrong),
        "folds": held_out.folds,
        "classes": [classes[at] for at in shown],
        "matrix": [[cells[label, given] for given in shown] for label in shown],
        "pairs": [[classes[a], classes[b], count] for a, b, count in wrong[:_MOST_CONFUSIONS]],
    }


def cases(
    session: Session, label: str, prediction: str, page: Page = 0, training: bool = False
) -> View:
    """The images of one cell of the matrix, explained by the model under review, not by a fold."""
    model, table = session.trained.pool.model, _predictions(session, training)

    def explained(position: int) -> View:
        (why,) = explain_embeddings(model, session.images.row(position), [""])
        reasons = [part.name for part in why.reasons]
        tile = session.images.tile(model, reasons[0] if reasons else "", position)
        return {"tile": tile, "prediction": why.likeliest, "reasons": reasons}

    cell = [index_of(name, model.classes, "class") for name in (label, prediction)]
    return _page(table[(table[:, 1:] == cell).all(axis=1), 0].tolist(), page, explained)


def case(session: Session, position: int) -> View:
    model, row = session.trained.pool.model, session.images.row(position)
    table = _predictions(session, training=False)
    return _explained(model, row, session.images.open(position), int(row.y[0])) | {
        "tile": session.images.tile(model, "", position),
        "heldOut": next((model.classes[at] for at in table[table[:, 0] == position, 2]), None),
    }


def dropped(session: Session, image: Image) -> View:
    """The explanation of an image that was dropped on the page."""
    model, anchors = session.trained.pool.model, session.editor.anchors
    model = with_blanks(model, anchors.encoder.id.fingerprint or "", lambda: anchors.encoder)
    return _explained(model, anchors.embed(image), image) | {"source": data_uri(image, 720)}


def _page(
    items: Sequence[Any], page: int, show: Callable[[Any], Any] = lambda x: x, size: int = _A_PAGE
) -> View:
    return {"items": [*map(show, items[page * size :][:size])], "total": len(items), "size": size}


def _tiles(session: Session, pool: Pool, key: str, rows: Iterable[int]) -> list[Tile]:
    return [session.images.tile(pool.model, key, int(pool.rows.positions[row])) for row in rows]


def _about(model: Model, key: str) -> View:
    pattern = model.patterns.get(key)
    return {
        "key": key,
        "source": model.source(key),
        "crops": [crop.jpeg for crop in pattern.crops if crop.jpeg] if pattern else [],
        "similar": pattern.similar_phrases if pattern else [],
    }


def _finds(session: Session, pool: Pool, key: str, cut: float | None = None) -> View:
    classes, listed = pool.model.classes, pool.found(key) if cut is None else pool.column(key) > cut
    counts, sizes = (np.bincount(y, None, len(classes)) for y in (pool.rows.y[listed], pool.rows.y))
    commonest = np.argsort(-counts / sizes.clip(1), kind="stable")[:5]
    return _about(pool.model, key) | {
        "tiles": _tiles(session, pool, key, np.argsort(-pool.column(key))[:ROUND]),
        "listed": listed.sum(),
        "images": len(listed),
        "classes": [[classes[c], counts[c], sizes[c]] for c in commonest if counts[c]],
    }


def _doubts(session: Session) -> dict[str, list[Doubt]]:
    """The audit's doubts, given the answers so far, and which concepts still need a name."""
    trained, model = session.trained, session.trained.pool.model
    seen = trained.pool.sightings(session.answers) + trained.checked.sightings(session.answers)
    return {
        key: own if model.has_name(key) or key in session.work.names else [*own, _UNNAMED]
        for key, own in zip(model.concepts, doubts(model, seen), strict=True)
    }


def _predictions(session: Session, training: bool) -> NDArray[np.int64]:
    """The position, class and prediction of each held-out image, or of each `training` image."""
    pool, held_out = session.trained.pool, session.trained.held_out
    if training:
        return np.c_[pool.rows.positions, pool.rows.y, pool.model.head(pool.codes).argmax(dim=1)]
    if held_out is None:
        raise InputError("The model is still being measured.")
    return np.c_[held_out.positions, held_out.outcome.labels, held_out.outcome.predictions]


def _explained(
    model: Model, embedded: Embeddings, image: Image | None, label: int | None = None
) -> View:
    """Given the image's `label`, this also lists the concepts of its rule that were not found."""
    (why,) = explain_embeddings(model, embedded, [""])
    parts, missed, highlights = why.concepts[:_A_PAGE], [], []
    if label is not None and model.has_rules:
        found = {part.name for part in why.concepts}
        missed = [key for key in rules_of(model)[model.classes[label]] if key not in found]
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
