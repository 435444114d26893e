"""Joining a Ray cluster, or starting one on this machine."""

from __future__ import annotations

import logging
import os
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ccr_ray.cluster import ray_internals
from ccr_ray.core.errors import InputError
from ccr_ray.core.progress import announce
from ccr_ray.io.redaction import redact

LAUNCHER_CONFIG = "ray_bootstrap_config.yaml"
# A socket's path has at most 103 bytes on macOS, and 107 on Linux.
_LONGEST_TMPDIR = 103 - len("/ray/session_2026-01-01_00-00-00_000000_1234567/sockets/plasma_store")

# Set while `connect` runs Ray on this machine alone, so no other node can join.
embedded = threading.Event()


@contextmanager
def connect(address: str | None = None) -> Iterator[None]:
    """Ray for the length of the block.

    A Ray that is already initialised is used and left up. Otherwise the cluster at `address` or
    RAY_ADDRESS is joined, and with neither, an embedded instance runs on loopback.
    """
    import ray

    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        if address == "local":
            _start_embedded(stack)
        else:
            _join(stack, address)
        yield


def _init(stack: ExitStack, **options: Any) -> None:
    import ray

    stack.enter_context(ray_internals.workers_share_this_environment())
    stack.enter_context(ray_internals.redacted_entrypoint())
    stack.callback(ray.shutdown, wait_for_processes=True)
    # Ray installs a SIGTERM handler of its own, which would skip the caller's clean-up.
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    finally:
        if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)


def _start_embedded(stack: ExitStack) -> None:
    announce("Starting Ray on this machine.")
    # Ray's head contacts cloud metadata addresses, unless its HOME holds the cluster launcher's
    # file. It checks some time after starting, so the folder must last as long as Ray does.
    home = Path.home()
    private = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ccr-ray-home-")))
    (private / LAUNCHER_CONFIG).write_text("{}")
    variables = {
        "HOME": str(private),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Workers started ahead have the wrong HOME, and would never be used.
        "RAY_enable_worker_prestart": "0",
        # No dashboard shows the node's statistics.
        "REPORTER_UPDATE_INTERVAL_MS": "60000",
        # A process that renames itself would overwrite the HOME by which the watchdog knows it.
        "SPT_NOENV": "1",
        **_token_variables(home),
        **_short_temporary_folder(stack),
    }
    stack.enter_context(ray_internals.loopback_only())
    embedded.set()
    stack.callback(embedded.clear)
    _guard_agents(stack, private)
    with environment(variables):
        _init(
            stack,
            address="local",
            include_dashboard=False,
            runtime_env={"env_vars": {"HOME": str(home)}},
        )


def _short_temporary_folder(stack: ExitStack) -> dict[str, str]:
    """A short link to the temporary folder, if that folder's path is too long for Ray's sockets."""
    folder = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", "")
    if len(os.fsencode(folder)) <= _LONGEST_TMPDIR:
        return {}
    link = Path(f"/tmp/ccr-{secrets.token_hex(8)}")
    try:
        os.makedirs(folder, exist_ok=True)
        link.symlink_to(os.path.abspath(folder))
    except OSError as error:
        raise InputError(
            f"The temporary folder {folder} has too long a path for Ray's sockets, and no link to "
            f"it can be made in /tmp ({error.strerror}). Set RAY_TMPDIR to a folder whose path has "
            f"at most {_LONGEST_TMPDIR} characters."
        ) from None
    stack.callback(link.unlink, missing_ok=True)
    return {"RAY_TMPDIR": str(link)}


def _guard_agents(stack: ExitStack, folder: Path) -> None:
    """Ray's servers die with a killed driver, but its agents linger. A watchdog ends those."""
    import psutil

    watchdog = subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("watchdog.py")), str(folder)],
        env=os.environ | {"PYTHONPATH": str(Path(psutil.__file__).parents[1])},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    stack.enter_context(watchdog)
    stack.callback(watchdog.kill)


def _token_variables(home: Path) -> dict[str, str]:
    """Create the user's Ray token if needed, and point Ray to it, as Ray gets another HOME."""
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    file, token = home / ".ray" / "auth_token", secrets.token_hex(32)
    try:
        if not file.exists():
            file.parent.mkdir(mode=0o700, exist_ok=True)
            # Only its owner can read a temporary file. If two commands race, the first wins.
            with (
                tempfile.NamedTemporaryFile("w", dir=file.parent) as new,
                suppress(FileExistsError),
            ):
                print(token, end="", file=new, flush=True)
                os.link(new.name, file)
    except OSError:
        # HOME is read-only. Ray reads its token once in a process, so the variable must stay.
        os.environ["RAY_AUTH_TOKEN"] = token
        return {}
    return {"RAY_AUTH_TOKEN_PATH": str(file)}


def _join(stack: ExitStack, address: str) -> None:
    shown = redact(address)
    if "://" in address:
        kind = "Ray Client" if address.startswith("ray://") else "dashboard"
        raise InputError(
            f"{shown} (from --address or RAY_ADDRESS) is a {kind} address, and ccr needs the "
            "head's own HOST:PORT, usually port 6379, from a machine of the cluster. From "
            "elsewhere, run a script in jobs/ with `ray job submit`. To use this machine alone, "
            "pass --address local."
        )
    try:
        if address != "auto":
            # Ray itself retries a closed port for minutes.
            parts = urlsplit(f"//{address}")
            if not parts.hostname or not parts.port:
                raise ValueError("it is not HOST:PORT, auto or local")
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
        _init(stack, address=address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {shown}: {redact(str(error)).rstrip('.')}. Check "
            "--address or RAY_ADDRESS, or pass --address local to use this machine alone."
        ) from None


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def ray_on_demand(address: str | None) -> Iterator[Callable[[], None]]:
    """Yield a function that connects, until the block ends. Work that needs no Ray starts none."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(connect(address))
