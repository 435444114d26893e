"""The review page's server: its routes, and the checks that keep other people and sites out."""

from __future__ import annotations

import hmac
import ipaddress
import json
import logging
import re
import secrets
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request, send_from_directory
from pydantic import TypeAdapter, ValidationError, validate_call
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from ccr_ray.core.errors import InputError
from ccr_ray.data.decoding import RejectedImage, decode_image
from ccr_ray.data.limits import MAX_IMAGE_BYTES
from ccr_ray.io.formats import plain
from ccr_ray.method.explanation import UNCONFIRMED
from ccr_ray.report.templating import TEMPLATES, templates
from ccr_ray.webapp import views
from ccr_ray.webapp.images import as_jpeg
from ccr_ray.webapp.session import Session, failure_of

log = logging.getLogger(__name__)

_STATIC = Path(__file__).with_name("static")
_API = {
    name: validate_call(config={"arbitrary_types_allowed": True})(getattr(views, name))
    for name in (
        *("state", "act", "retrain", "answers", "result", "changed", "rules", "concepts"),
        *("concept", "preview", "borderline", "questions", "browse", "mistakes", "cases", "case"),
    )
}
_ARGUMENTS = TypeAdapter(views.View)
_LARGEST_SIDE = 1200  # pixels
_ALLOW = "To open the page under this name or behind a proxy, give `ccr review --allow-host NAME`."
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # With none at all, a browser sends "null" as the Origin.
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def listen(host: str, port: int) -> socket.socket:
    """Call this before reading the data, so that a port in use is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None


def serve(
    session: Session,
    listener: socket.socket,
    host: str,
    allowed: Sequence[str],
    on_ready: Callable[[str], None],
) -> None:
    """Serve the page until interrupted."""
    bound, port = listener.getsockname()[:2]
    address, token = ipaddress.ip_address(bound), secrets.token_urlsafe(24)
    app = create_app(session, token)
    guard(app, token, host, allowed, loopback=address.is_loopback)
    if not address.is_loopback:
        log.warning(
            "The page is open to the network, without encryption: anyone with its address can "
            "see the images. An SSH tunnel to the default host is safer."
        )
    server = make_server(
        bound, port, app, threaded=True, request_handler=_Unlogged, fd=listener.fileno()
    )
    session.resume()
    shown = socket.gethostname() if address.is_unspecified else host
    try:
        on_ready(f"http://{f'[{shown}]' if ':' in shown else shown}:{port}/?token={token}")
        server.serve_forever()
    finally:
        session.jobs.stop()


def create_app(session: Session, token: str) -> Flask:
    app, original = Flask(__name__, static_folder=None), session.editor.original
    app.config["MAX_CONTENT_LENGTH"] = MAX_IMAGE_BYTES

    @app.get("/")
    def page() -> bytes:
        facts = {
            "name": session.journal.source.name,
            "notice": original.encoder.notice,
            "classes": original.classes,
            "ruleSize": original.params.rule_size,
            "regions": original.takes_regions,
            "images": session.images.exist,
            "shape": session.images.shape,
            "unconfirmed": UNCONFIRMED,
            "out": str(session.journal.file.parent),
        }
        html = templates(_STATIC).get_template("review.html").render(token=token, facts=facts)
        return html.encode(errors="replace")

    @app.get("/static/<name>")
    def static(name: str) -> Response:
        shared = name in ("shared.css", "widgets.js", "highlights.js")
        return send_from_directory(TEMPLATES if shared else _STATIC, name)

    @app.get("/image/<int:position>")
    def image(position: int) -> Response:
        found = session.images.open(position) or abort(404, "There is no such image.")
        side = min(max(request.args.get("side", 448, int), 16), _LARGEST_SIDE)
        regions, crop = request.args.getlist("region", int), "crop" in request.args
        content = as_jpeg(found, side, original.grid, regions, crop)
        return Response(content, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    @app.post("/api/explain")
    def explain() -> Response:
        try:
            return _json(views.dropped(session, decode_image(request.get_data())))
        except RejectedImage as error:
            raise InputError(f"This file cannot be explained: {error}.") from None

    @app.post("/api/<name>")
    def call(name: str) -> Response:
        view = _API.get(name) or abort(404)
        return _json(view(session, **_ARGUMENTS.validate_python(request.get_json())))

    @app.errorhandler(Exception)
    def failed(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return _json({"error": error.description}, error.code or 500)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            return _json({"error": f"{'.'.join(map(str, first['loc']))}: {first['msg']}."}, 400)
        return _json({"error": failure_of(error)}, 400 if isinstance(error, InputError) else 500)

    return app


def host_names(given: Sequence[str]) -> list[str]:
    """The names in the values of --allow-host, which may also have a scheme, a port or a path."""
    names = []
    for text in [given] if isinstance(given, str) else given:
        if not (found := re.fullmatch(r"(?:https?://)?([\w.-]+)(?::\d+)?(?:/\S*)?", text.strip())):
            raise InputError(f"--allow-host {text!r} must be a name, such as review.example.org.")
        names.append(found[1].lower())
    return names


def guard(app: Flask, token: str, host: str, allowed: Sequence[str], *, loopback: bool) -> None:
    # Host names are checked against DNS rebinding. Any port passes, as a tunnel changes it.
    names = {"localhost", host.lower(), *allowed}
    names |= set() if loopback else {socket.gethostname().lower()}

    def is_ours(name: str | None) -> bool:
        try:
            return name in names or ipaddress.ip_address(name or "").is_loopback or not loopback
        except ValueError:
            return False

    @app.before_request
    def admit() -> None:
        if not is_ours(urlsplit(f"//{request.host}").hostname):
            abort(403, f"This host name is not allowed. {_ALLOW}")
        # A proxy may change the scheme, the port and the Host, but the Origin is the browser's.
        own = request.origin in (None, f"{request.scheme}://{request.host}")
        if not own and urlsplit(request.origin).hostname not in allowed:
            abort(403, f"This request came from another site. {_ALLOW}")
        if not hmac.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(403, "Open the whole address that `ccr review` printed. It is new at each start.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(plain(value)), status, mimetype="application/json")


class _Unlogged(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: object) -> None:
        """Requests are not logged, because their addresses hold the token."""
