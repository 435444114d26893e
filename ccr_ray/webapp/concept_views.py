"""What the page shows of rules and concepts, and the questions that it asks about them."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy.special import expit

from ccr_ray.core.errors import InputError
from ccr_ray.data.wording import wording_warnings
from ccr_ray.evaluation.doubts import restated_classes
from ccr_ray.evaluation.pool import Pool
from ccr_ray.evaluation.questions import most_useful
from ccr_ray.evaluation.spot_check import unasked
from ccr_ray.inputs.edits import Example
from ccr_ray.webapp.pictures import Pictures, Tile
from ccr_ray.webapp.session import Session

View = dict[str, Any]

ROUND = 8  # questions
_CLASSES_A_PAGE, _CONCEPTS_A_CLASS, _CROPS, _BROWSED = 10, 8, 4, 24
_FEWEST_ANSWERS, _TRUSTED = 3, 0.7  # The second is a share of answers, or a mean presence.


def rules(
    session: Session, pictures: Pictures, query: str, page: int, *, only_doubtful: bool
) -> View:
    pool, work = session.trained.pool, session.work
    model, query = pool.model, query.casefold()
    weights = model.weights.numpy()
    heaviest = np.argsort(-weights, axis=0, kind="stable")
    most = model.params.rule_size or _CONCEPTS_A_CLASS
    found = []
    for label, name in enumerate(model.classes):
        rule = [int(at) for at in heaviest[:most, label] if weights[at, label] > 0]
        words = [name, *(work.name(model.concepts[at]) for at in rule)]
        if any(query in text.casefold() for text in words) and not (
            only_doubtful and not any(_doubts(session, pool, at) for at in rule)
        ):
            found.append((label, rule))
    cards = []
    for label, rule in found[page * _CLASSES_A_PAGE :][:_CLASSES_A_PAGE]:
        name, own = model.classes[label], np.flatnonzero(pool.rows.y == label)
        lines = []
        for at in rule:
            key, scores = model.concepts[at], pool.scores[own, at]
            listed = own[np.argsort(-scores)][: (scores > pool.cuts[at]).sum()]
            # From the clearest to the faintest, as the clearest alone would flatter it.
            crops = listed[
                np.unique(np.linspace(0, len(listed), _CROPS, False).astype(int))[: len(listed)]
            ]
            lines.append(
                _summary(session, pool, at)
                | {
                    "weight": weights[at, label],
                    "share": len(listed) / max(len(own), 1),
                    "leaving": key not in work.keys or key in work.by_key.forbid.get(name, ()),
                    "tiles": _tiles(pictures, pool, key, crops),
                }
            )
        keys = [line["key"] for line in lines]
        joining = [key for key in work.by_key.rule.get(name, ()) if key not in keys]
        cards.append({"label": name, "concepts": lines, "joining": joining})
    return {
        "cards": cards,
        "total": len(found),
        "size": _CLASSES_A_PAGE,
        "warnings": model.warnings,
    }


def concepts(session: Session) -> list[View]:
    """Every concept that remains, those that no rule uses too."""
    model, answers = session.trained.pool.model, session.answers
    uses = dict(zip(model.concepts, (model.weights > 0).sum(dim=1).tolist(), strict=True))
    return [
        {
            "key": key,
            "source": "examples" if key in session.work.by_key.examples else model.source(key),
            "classes": uses.get(key),
            "answers": sum(said is not None for said in answers.get(key, {}).values()),
        }
        for key in session.work.keys
    ]


def concept(session: Session, pictures: Pictures, key: str) -> View:
    pool = _pool_with(session, key)
    model, work = pool.model, session.work
    at = model.concepts.index(key)
    cut = work.by_key.cuts.get(key)
    ladder = np.sort(pool.scores[:, at])[::-1]
    listed = int((ladder > (pool.cuts[at] if cut is None else cut)).sum())
    rules = {name: [k for k, weight in rule if weight > 0] for name, rule in _rules(pool).items()}
    rules |= {name: list(keys) for name, keys in work.by_key.rule.items()}
    remaining, barred = set(work.keys), work.by_key.forbid
    return _finds(session, pictures, pool, key) | {
        "listed": listed,
        # Far enough down to find what the cut misses, and not so far that the slider is coarse.
        "ladder": ladder[: max(3 * listed, 5 * ROUND)] if model.has_presence else [],
        "moved": work.by_key.cuts.get(key, model.constraints.cuts.get(key)) is not None,
        "rules": [
            [name, [k for k in keys if k in remaining and k not in barred.get(name, ())]]
            for name, keys in rules.items()
        ],
    }


def trial(session: Session, pictures: Pictures, phrase: str, examples: tuple[Example, ...]) -> View:
    """What a phrase or some examples would find."""
    if not (phrase or examples):
        raise InputError("Type a phrase, or draw a box.")
    key = "your examples" if examples else phrase
    return _finds(session, pictures, session.pool_with(key, examples), key) | {
        "warnings": wording_warnings([phrase]) if phrase else []
    }


def borderline(session: Session, pictures: Pictures, key: str, cut: float) -> View:
    pool = _pool_with(session, key)
    scores = pool.scores[:, pool.model.concepts.index(key)]
    order, listed = np.argsort(-scores), int((scores > cut).sum())
    return {
        "above": _tiles(pictures, pool, key, order[:listed][-_CROPS:]),
        "below": _tiles(pictures, pool, key, order[listed:][:_CROPS]),
    }


def questions(session: Session, pictures: Pictures, key: str, *, check: bool) -> View:
    """A round about `key`, or about the concept that needs it most, or a spot check."""
    trained, answers, remaining = session.trained, session.answers, set(session.work.keys)
    pool = _pool_with(session, key) if key else trained.pool
    if not (check or key) and pool.model.params.rule_size:
        key = next((q.concept for q in most_useful(pool, answers) if q.concept in remaining), "")
    if check or not (key and pool.model.params.rule_size):
        asked = [q for q in unasked(trained.reasons, answers) if q.concept in remaining][:ROUND]
        tiles = [pictures.tiles(trained.pool.model, q.concept, [q.position])[0] for q in asked]
        patterns = {
            t.concept: _summary(session, pool, pool.model.concepts.index(t.concept)) for t in tiles
        }
        return {"concept": None, "tiles": tiles, "about": list(patterns.values())}
    positions = [q.position for q in itertools.islice(most_useful(pool, answers, key), ROUND)]
    about = _summary(session, pool, pool.model.concepts.index(key))
    return {"concept": key, "tiles": pictures.tiles(pool.model, key, positions), "about": [about]}


def browse(session: Session, pictures: Pictures, label: str, page: int) -> View:
    """A class's training pictures, on which to draw examples."""
    train, model = session.problem.train, session.trained.pool.model
    if label not in model.classes:
        raise InputError(f"The model has no class {label!r}.")
    own = train.positions[train.y == model.classes.index(label)]
    shown = own[page * _BROWSED :][:_BROWSED].tolist()
    return {"tiles": pictures.tiles(model, "", shown), "total": len(own), "size": _BROWSED}


def _pool_with(session: Session, key: str) -> Pool:
    if key not in session.work.keys:
        raise InputError(f"{key!r} was taken out. To have it back, undo that under Changes.")
    return session.pool_with(key)


def _rules(pool: Pool) -> dict[str, list[tuple[str, float]]]:
    return pool.model.rules() if pool.model.params.rule_size else {}


def _finds(session: Session, pictures: Pictures, pool: Pool, key: str) -> View:
    at = pool.model.concepts.index(key)
    listed = pool.scores[:, at] > pool.cuts[at]
    counts, sizes = (
        np.bincount(y, minlength=len(pool.model.classes))
        for y in (pool.rows.y[listed], pool.rows.y)
    )
    shares = counts / sizes.clip(1)
    return _summary(session, pool, at) | {
        "tiles": _tiles(pictures, pool, key, np.argsort(-pool.scores[:, at])[:ROUND]),
        "listed": listed.sum(),
        "pictures": len(listed),
        "classes": [
            [pool.model.classes[c], shares[c]] for c in np.argsort(-shares)[:5] if shares[c]
        ],
    }


def _summary(session: Session, pool: Pool, at: int) -> View:
    key = pool.model.concepts[at]
    pattern = pool.model.patterns.get(key)
    return {
        "key": key,
        "source": pool.model.source(key),
        "doubts": _doubts(session, pool, at),
        "crops": [crop.jpeg for crop in pattern.crops if crop.jpeg] if pattern else [],
        "similar": pattern.similar_phrases if pattern else [],
    }


def _doubts(session: Session, pool: Pool, at: int) -> list[tuple[str, str]]:
    """Why a person should look at this concept: a short mark and a sentence for each cause."""
    model, original, doubts = pool.model, session.editor.original, []
    key = model.concepts[at]
    listed = np.flatnonzero(pool.scores[:, at] > pool.cuts[at])
    given = session.answers.get(key, {})
    said = [a for row in listed if (a := given.get(pool.names[row])) is not None] if given else []
    if len(said) >= _FEWEST_ANSWERS:
        if np.mean(said) < _TRUSTED:
            wrong = f"{said.count(False)} of the {len(said)} pictures"
            doubts.append(("often wrong", f"Where it is found, you answered no for {wrong}."))
    elif not len(listed):
        doubts.append(("never found", "No picture here scores above its cut."))
    elif model.has_presence and expit(pool.odds[listed, at]).mean() < _TRUSTED:
        doubts.append(("faint", "Most pictures in which it is found are close to its cut."))
    if name := restated_classes(session.trained.pool.model).get(key):
        doubts.append(("class name", f"It only restates the class {name}, so it explains nothing."))
    if not original.is_named(key) and key not in session.work.names:
        doubts.append(("unnamed", "It was discovered in the pictures, and nobody has named it."))
    if key in model.patterns and model.patterns[key].everywhere:
        doubts.append(("everywhere", "It fills its pictures, as a texture or the lighting does."))
    return doubts


def _tiles(pictures: Pictures, pool: Pool, key: str, rows: np.ndarray) -> list[Tile]:
    return pictures.tiles(pool.model, key, pool.rows.positions[rows].tolist())
