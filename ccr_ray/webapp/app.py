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
from ccr_ray.report.templating import TEMPLATES, templates
from ccr_ray.webapp import concept_views, mistake_views
from ccr_ray.webapp.actions import ACTION, Name
from ccr_ray.webapp.jobs import failure_of
from ccr_ray.webapp.pictures import Pictures, drawn
from ccr_ray.webapp.session import Session
from ccr_ray.webapp.state import state_of

STATIC = Path(__file__).with_name("static")
_LARGEST_SIDE = 1200


class _Drawn(BaseModel):
    """A box on a picture, as shares of its width and height."""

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
    pictures = Pictures(session.problem)

    def examples(asked: _Asked) -> tuple[Example, ...]:
        return tuple(_example(pictures, one) for one in asked.boxes)

    def act(asked: _Asked) -> object:
        action = dict(asked.action)
        if "image" in action or "examples" in action:
            raise InputError("A picture is given by its position.")
        if action.get("do") == "answer":
            action["image"] = pictures.name(asked.position)
        if action.get("do") == "add":
            action["examples"] = [(one.picture, one.box) for one in examples(asked)]
        session.take(ACTION.validate_python(action))
        return state_of(session, asked.watch)

    def retrain(asked: _Asked) -> object:
        session.retrain(save=asked.flag)
        return state_of(session, asked.watch)

    given = (session, pictures)
    calls = {
        "state": lambda a: state_of(session, a.watch),
        "act": act,
        "retrain": retrain,
        "rules": lambda a: concept_views.rules(*given, a.query, a.page, only_doubtful=a.flag),
        "concepts": lambda a: concept_views.concepts(session),
        "concept": lambda a: concept_views.concept(*given, a.concept),
        "borderline": lambda a: concept_views.borderline(*given, a.concept, a.cut),
        "try": lambda a: concept_views.trial(*given, a.phrase, examples(a)),
        "questions": lambda a: concept_views.questions(*given, a.concept, check=a.flag),
        "browse": lambda a: concept_views.browse(*given, a.label, a.page),
        "mistakes": lambda a: mistake_views.confusions(session),
        "cases": lambda a: mistake_views.cases(*given, a.label, a.prediction, a.page),
        "case": lambda a: mistake_views.case(*given, a.position),
        "result": lambda a: mistake_views.result(session, a.page),
    }

    @app.get("/")
    def page() -> bytes:
        original = session.editor.original
        facts = {
            "classes": original.classes,
            "ruleSize": original.params.rule_size,
            "regions": original.takes_regions,
            "pictures": pictures.exist,
            "shape": min(max(pictures.shape, 0.75), 2),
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

    @app.get("/picture/<int:position>")
    def picture(position: int) -> Response:
        try:
            found = pictures.open(position)
        except InputError:
            found = None
        if found is None:
            abort(404, "There is no such picture.")
        side = min(max(request.args.get("side", 448, int), 16), _LARGEST_SIDE)
        outline, crop = request.args.getlist("outline", int), request.args.get("crop", type=int)
        content = drawn(found, side, session.editor.original.grid, outline, crop)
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


def _example(pictures: Pictures, drawn: _Drawn) -> Example:
    picture = pictures.open(drawn.position)
    if picture is None or pictures.is_kept_aside(drawn.position):
        raise InputError("An example must be a training picture that can be read.")
    sides = zip(drawn.box, 2 * picture.size, strict=True)
    left, top, right, bottom = (round(min(max(share, 0), 1) * side) for share, side in sides)
    if left >= right or top >= bottom:
        raise InputError("That box is empty. Draw a larger one.")
    return Example(pictures.name(drawn.position), (left, top, right, bottom))


def _json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(plain(value)), status, mimetype="application/json")
