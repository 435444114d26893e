"""What the page shows of rules and concepts, and the questions that it asks about them."""

from __future__ import annotations

import itertools

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.data.wording import wording_warnings
from ccr_ray.evaluation.doubts import Doubt, doubts
from ccr_ray.evaluation.pool import Pool
from ccr_ray.evaluation.questions import ROUND, most_useful, to_set_cut
from ccr_ray.evaluation.spot_check import unasked
from ccr_ray.inputs.edits import Example
from ccr_ray.method.explanation import NAMES_DOUBTFUL, index_of
from ccr_ray.method.model import Model
from ccr_ray.webapp.images import Tile
from ccr_ray.webapp.review_views import View, page_of
from ccr_ray.webapp.session import Session, rules_of

_CLASSES_A_PAGE, _CONCEPTS_A_CLASS, _CROPS, _BROWSED = 10, 8, 4, 24
_UNNAMED = Doubt("unnamed", "It was discovered in the images. Give it a name if you recognise it.")


def rules(session: Session, query: str, page: int, *, only_doubtful: bool) -> View:
    pool, work, marks = session.trained.pool, session.work, _doubts(session)
    model, query, matching = pool.model, query.casefold(), []
    for name, rule in rules_of(model).items():
        keys = list(rule)[: None if model.has_rules else _CONCEPTS_A_CLASS]
        matches = any(query in text.casefold() for text in (name, *map(work.name, keys)))
        if matches and (any(marks[key] for key in keys) or not only_doubtful):
            matching.append((name, keys))

    def line(name: str, key: str) -> View:
        own = np.flatnonzero(pool.rows.y == model.classes.index(name))
        falling = own[np.argsort(-pool.scores[own, model.concepts.index(key)])]
        listed = falling[: pool.found(key)[own].sum()]
        # From the clearest to the faintest, as the clearest alone would flatter it.
        crops = [part[0] for part in np.array_split(listed, _CROPS) if len(part)]
        return _about(model, key) | {
            "doubts": marks[key],
            "weight": rules_of(model)[name][key],
            "found": [len(listed), len(own)],
            "leaving": key not in work.by_key.rule.get(name, work.keys)
            or key in work.by_key.forbid.get(name, ()),
            "tiles": _tiles(session, pool, key, np.array(crops, int)),
        }

    found = page_of(matching, page, _CLASSES_A_PAGE)
    cards = [
        {
            "label": name,
            "concepts": [line(name, key) for key in keys],
            "joining": [key for key in work.by_key.rule.get(name, ()) if key not in keys],
        }
        for name, keys in found["items"]
    ]
    notice = NAMES_DOUBTFUL if model.names_doubtful else None
    return found | {"items": cards, "warnings": model.warnings, "notice": notice}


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


def concept(session: Session, key: str) -> View:
    pool, work = session.pool_with(key), session.work
    model, cut = pool.model, work.by_key.cuts.get(key)
    found = _finds(session, pool, key, cut)
    if key in session.waiting:
        asked = [question.position for question in to_set_cut(pool, session.answers, key)]
        found["tiles"] = session.images.tiles(model, key, asked)
    ladder = np.sort(pool.scores[:, model.concepts.index(key)])[::-1]
    return found | {
        "doubts": _doubts(session).get(key, []),
        "waiting": key in session.waiting,
        # Far enough down to find what the cut misses, and not so far that the slider is coarse.
        "ladder": ladder[: max(3 * found["listed"], 5 * ROUND)] if model.has_presence else [],
        "moved": work.by_key.cuts.get(key, model.constraints.cuts.get(key)) is not None,
        "rules": [
            [name, work.by_key.rule.get(name) or session.trained_rule(name)]
            for name in model.classes
            if model.has_rules
        ],
    }


def trial(session: Session, phrase: str, examples: tuple[Example, ...]) -> View:
    """What a phrase or some examples would find."""
    if not (phrase or examples):
        raise InputError("Type a phrase, or draw a box.")
    key = "your examples" if examples else phrase
    warnings = wording_warnings([phrase]) if phrase else []
    return _finds(session, session.pool_with(key, examples), key) | {"warnings": warnings}


def borderline(session: Session, key: str, cut: float) -> View:
    pool = session.pool_with(key)
    scores = pool.scores[:, pool.model.concepts.index(key)]
    order, listed = np.argsort(-scores), int((scores > cut).sum())
    return {
        "above": _tiles(session, pool, key, order[:listed][-_CROPS:]),
        "below": _tiles(session, pool, key, order[listed:][:_CROPS]),
    }


def questions(session: Session, key: str, *, check: bool) -> View:
    """A round about `key`, or about the concept that needs it most, or a spot check."""
    trained, answers, remaining = session.trained, session.answers, set(session.work.keys)
    if trained.pool.model.has_rules and not check:
        useful = (q.concept for q in most_useful(trained.pool, answers) if q.concept in remaining)
        if key := key or next(itertools.chain(session.waiting, useful), ""):
            pool = session.pool_with(key)
            asked = (to_set_cut if key in session.waiting else most_useful)(pool, answers, key)
            positions = [question.position for question in itertools.islice(asked, ROUND)]
            tiles = session.images.tiles(pool.model, key, positions)
            return {"concept": key, "tiles": tiles, "about": [_about(pool.model, key)]}
    # The original's reasons too, or "before" would be measured on those that survived.
    asked = unasked(answers, trained.reasons, session.original_reasons)
    asked = [q for q in asked if q.concept in remaining or q in session.original_reasons][:ROUND]
    models = [
        trained.pool.model if q in trained.reasons else session.editor.original for q in asked
    ]
    pairs = list(zip(models, asked, strict=True))
    return {
        "concept": None,
        "tiles": [session.images.tiles(model, q.concept, [q.position])[0] for model, q in pairs],
        "about": [_about(model, q.concept) for model, q in pairs],
    }


def browse(session: Session, label: str, page: int) -> View:
    """A class's training images, on which to draw examples."""
    train, model = session.problem.train, session.trained.pool.model
    own = train.positions[train.y == index_of(label, model.classes, "class")]
    found = page_of(own.tolist(), page, _BROWSED)
    return found | {"items": session.images.tiles(model, "", found["items"])}


def _finds(session: Session, pool: Pool, key: str, cut: float | None = None) -> View:
    scores, classes = pool.scores[:, pool.model.concepts.index(key)], pool.model.classes
    listed = pool.found(key) if cut is None else scores > cut
    counts, sizes = (np.bincount(y, None, len(classes)) for y in (pool.rows.y[listed], pool.rows.y))
    commonest = np.argsort(-counts / sizes.clip(1), kind="stable")[:5]
    return _about(pool.model, key) | {
        "tiles": _tiles(session, pool, key, np.argsort(-scores)[:ROUND]),
        "listed": listed.sum(),
        "images": len(listed),
        "classes": [[classes[c], counts[c], sizes[c]] for c in commonest if counts[c]],
    }


def _about(model: Model, key: str) -> View:
    pattern = model.patterns.get(key)
    return {
        "key": key,
        "source": model.source(key),
        "crops": [crop.jpeg for crop in pattern.crops if crop.jpeg] if pattern else [],
        "similar": pattern.similar_phrases if pattern else [],
    }


def _doubts(session: Session) -> dict[str, list[Doubt]]:
    """The report's test for suspect concepts, with the answers so far, and what needs a name."""
    trained, answers = session.trained, session.answers
    model, seen = trained.pool.model, trained.pool.sightings(answers)
    found = doubts(model, seen + trained.checked.sightings(answers))
    return {
        key: own if model.has_name(key) or key in session.work.names else [*own, _UNNAMED]
        for key, own in zip(model.concepts, found, strict=True)
    }


def _tiles(session: Session, pool: Pool, key: str, rows: np.ndarray) -> list[Tile]:
    return session.images.tiles(pool.model, key, pool.rows.positions[rows].tolist())
