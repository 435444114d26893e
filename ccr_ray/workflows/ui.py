"""`ccr ui`: the MLflow UI on the local runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ccr_ray.io.redaction import without_password
from ccr_ray.tracking.ui_server import serve_ui
from ccr_ray.tracking.uri import resolve


@dataclass(frozen=True)
class Page:
    url: str
    tracking_uri: str
    server: bool  # whether one was started for it; a tracking server has a UI of its own


@contextmanager
def ui(tracking_uri: str | None = None, *, port: int = 5000) -> Iterator[Page]:
    """The UI on loopback, for the length of the block."""
    uri = resolve(tracking_uri)
    if uri.startswith("http"):
        yield Page(without_password(uri), without_password(uri), server=False)
        return
    with serve_ui(uri, port) as url:
        yield Page(url, without_password(uri), server=True)
