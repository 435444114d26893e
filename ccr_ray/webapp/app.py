"""The page's addresses. Each reads its request, and asks the session or a view."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, request, send_from_directory
from pydantic import BaseModel, Field, ValidationError
from werkzeug.exceptions import HTTPException

from ccr_ray.core.errors import InputError
from ccr_ray.data.decoding import RejectedImage, decode_image
from ccr_ray.data.limits import MAX_IMAGE_BYTES
from ccr_ray.inputs.edits import Example
from ccr_ray.io.formats import plain
from ccr_ray.method.explanation import UNCONFIRMED
from ccr_ray.report.templating import TEMPLATES, templates
from ccr_ray.webapp import concept_views, mistake_views, review_views
from ccr_ray.webapp.actions import ACTION, Name
from ccr_ray.webapp.images import ShownImages, drawn
from ccr_ray.webapp.jobs import failure_of
from ccr_ray.webapp.session import Session

STATIC = Path(__file__).with_name("static")
_LARGEST_SIDE = 1200


class _Drawn(BaseModel):
    """A box on an image, as shares of its width and height."""

    position: int
    box: tuple[float, float, float, float]


class _Asked(BaseModel, allow_inf_nan=False):
    """All that any request may say. Names are too long and too odd to go in an address."""

    watch: list[tuple[str, str]] = []  # the concepts and images whose answers the page shows
    action: dict[str, Any] = {}
    concept: str = ""
    phrase: Name = ""
    boxes: list[_Drawn] = Field([], max_length=50)
    position: int = -1
    label: str = ""
    prediction: str = ""
    query: str = ""
    page: int = Field(0, ge=0)
    cut: float = 0.0
    flag: bool = False


def create_app(session: Session, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_IMAGE_BYTES
    images = session.images

    def examples(asked: _Asked) -> tuple[Example, ...]:
        return tuple(_example(images, one) for one in asked.boxes)

    def act(asked: _Asked) -> object:
        action = dict(asked.action)
        if "image" in action or "examples" in action:
            raise InputError("An image is given by its position.")
        if action.get("do") == "answer":
            action["image"] = images.name(asked.position)
        if action.get("do") == "add":
            action["examples"] = [(one.image, one.box) for one in examples(asked)]
        place = session.take(ACTION.validate_python(action))
        taken = place, session.journal.actions[place]
        return review_views.state(session, asked.watch) | {"taken": taken}

    def retrain(asked: _Asked) -> object:
        session.retrain(save=asked.flag)
        return review_views.state(session, asked.watch)

    calls = {
        "state": lambda a: review_views.state(session, a.watch),
        "act": act,
        "retrain": retrain,
        "answers": lambda a: review_views.answers(session, a.page),
        "result": lambda a: review_views.result(session, a.page),
        "changed": lambda a: review_views.changed(session, a.page),
        "rules": lambda a: concept_views.rules(session, a.query, a.page, only_doubtful=a.flag),
        "concepts": lambda a: concept_views.concepts(session),
        "concept": lambda a: concept_views.concept(session, a.concept),
        "borderline": lambda a: concept_views.borderline(session, a.concept, a.cut),
        "try": lambda a: concept_views.trial(session, a.phrase, examples(a)),
        "questions": lambda a: concept_views.questions(session, a.concept, check=a.flag),
        "browse": lambda a: concept_views.browse(session, a.label, a.page),
        "mistakes": lambda a: mistake_views.confusions(session, learnt=a.flag),
        "cases": lambda a: mistake_views.cases(
            session, a.label, a.prediction, a.page, learnt=a.flag
        ),
        "case": lambda a: mistake_views.case(session, a.position),
    }

    @app.get("/")
    def page() -> bytes:
        original = session.editor.original
        facts = {
            "classes": original.classes,
            "ruleSize": original.params.rule_size,
            "regions": original.takes_regions,
            "images": images.exist,
            "shape": min(max(images.shape, 0.75), 2),
            "unconfirmed": UNCONFIRMED,
            "out": str(session.journal.file.parent),
        }
        template = templates(STATIC).get_template("review.html")
        html = template.render(
            name=session.journal.source.name,
            token=token,
            facts=facts,
            notice=original.encoder.notice,
        )
        return html.encode(errors="replace")

    @app.get("/static/<name>")
    def static(name: str) -> Response:
        shared = name in ("shared.css", "widgets.js", "highlights.js")
        return send_from_directory(TEMPLATES if shared else STATIC, name)

    @app.get("/image/<int:position>")
    def image(position: int) -> Response:
        try:
            found = images.open(position)
        except InputError:
            found = None
        if found is None:
            abort(404, "There is no such image.")
        side = min(max(request.args.get("side", 448, int), 16), _LARGEST_SIDE)
        best, crop = request.args.getlist("region", int), "crop" in request.args
        content = drawn(found, side, session.editor.original.grid, best, crop)
        return Response(content, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    @app.post("/api/explain")
    def explain() -> Response:
        try:
            dropped = decode_image(request.get_data())
        except RejectedImage as error:
            raise InputError(f"This file cannot be explained: {error}.") from None
        return _json(mistake_views.dropped(session, dropped))

    @app.post("/api/<name>")
    def call(name: str) -> Response:
        if name not in calls:
            abort(404)
        return _json(calls[name](_Asked.model_validate(request.get_json())))

    @app.errorhandler(Exception)
    def failed(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return _json({"error": error.description}, error.code or 500)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            return _json({"error": f"{'.'.join(map(str, first['loc']))}: {first['msg']}."}, 400)
        return _json({"error": failure_of(error)}, 400 if isinstance(error, InputError) else 500)

    return app


def _example(images: ShownImages, drawn: _Drawn) -> Example:
    image = images.open(drawn.position)
    if image is None or images.is_kept_aside(drawn.position):
        raise InputError("An example must be a training image that can be read.")
    sides = zip(drawn.box, 2 * image.size, strict=True)
    left, top, right, bottom = (round(min(max(share, 0), 1) * side) for share, side in sides)
    if left >= right or top >= bottom:
        raise InputError("That box is empty. Draw a larger one.")
    return Example(images.name(drawn.position), (left, top, right, bottom))


def _json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(plain(value)), status, mimetype="application/json")
