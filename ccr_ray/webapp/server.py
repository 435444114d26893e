"""Listening, and keeping out everyone who does not have the page's address."""

from __future__ import annotations

import contextlib
import hmac
import ipaddress
import logging
import re
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request
from werkzeug.serving import WSGIRequestHandler, make_server

from ccr_ray.core.errors import InputError
from ccr_ray.webapp.app import create_app
from ccr_ray.webapp.session import Session

log = logging.getLogger(__name__)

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


@contextlib.contextmanager
def listening(host: str, port: int) -> Iterator[socket.socket]:
    """Taken before the data is read, so that a port in use is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None
    with listener:
        yield listener


def serve(
    session: Session,
    listener: socket.socket,
    host: str,
    allowed: Sequence[str],
    on_ready: Callable[[str], None],
) -> None:
    """Until interrupted."""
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


def host_names(given: Sequence[str]) -> list[str]:
    """The values of --allow-host, each a name that may come with a scheme or a port."""
    names = []
    for text in [given] if isinstance(given, str) else given:
        if not (found := re.fullmatch(r"(?:https?://)?([\w.-]+)(?::\d+)?(?:/\S*)?", text.strip())):
            raise InputError(f"--allow-host {text!r} must be a name, such as review.example.org.")
        names.append(found[1].lower())
    return names


def guard(app: Flask, token: str, host: str, allowed: Sequence[str], *, loopback: bool) -> None:
    # Any port will do, as a tunnel changes it. Another site's name may be pointed at this machine,
    # so the only names that pass are its own and those that the user allows.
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


class _Unlogged(WSGIRequestHandler):
    """A request's line holds the token."""

    def log(self, type: str, message: str, *args: object) -> None:
        pass
