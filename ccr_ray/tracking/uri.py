"""Chooses the MLflow store, without importing MLflow."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote, unquote

from ccr_ray.core.errors import InputError
from ccr_ray.core.home import ccr_home
from ccr_ray.io.redaction import redact

_SQLITE = "sqlite:///"


def resolve(tracking_uri: str | None = None) -> str:
    """`tracking_uri`, else MLFLOW_TRACKING_URI, else SQLite under CCR_HOME."""
    uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
    file = sqlite_file(uri) if uri else ccr_home() / "mlflow.db"
    if file:
        return sqlite_uri(file)
    assert uri
    if uri.startswith("file:") or ("://" not in uri and not uri.startswith("databricks")):
        raise InputError(
            f"The tracking URI {redact(uri)!r} names a folder, which MLflow no longer accepts. "
            "Give a server (http://HOST:5000) or a database (sqlite:///PATH/mlflow.db)."
        )
    return uri


def sqlite_uri(file: Path) -> str:
    return _SQLITE + quote(str(file), safe="/ :\\")


def sqlite_file(uri: str) -> Path | None:
    if not uri.startswith(_SQLITE) or "?" in uri:
        return None
    return Path(unquote(uri.removeprefix(_SQLITE))).expanduser().absolute()


def artifact_folder(uri: str) -> Path | None:
    """Artifacts lie beside a SQLite store. A server decides for itself."""
    if file := sqlite_file(uri):
        return file.with_name("mlflow-artifacts")
    return None if uri.startswith(("http", "databricks")) else ccr_home() / "mlflow-artifacts"
