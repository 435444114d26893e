"""The peak memory of a `ccr` command, with all the processes that it starts."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import time

import psutil


def peak_bytes(*arguments: object, module: str = "ccr_ray") -> tuple[int, int]:
    """Of the command's own process, and of all. Shared pages count once (PSS, on Linux)."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL)
    own = everything = 0
    while driver.poll() is None:
        with contextlib.suppress(psutil.Error):
            sizes = [p.memory_full_info().pss for p in (driver, *driver.children(recursive=True))]
            own, everything = max(own, sizes[0]), max(everything, sum(sizes))
        time.sleep(0.5)
    if driver.returncode:
        raise SystemExit(f"{module} {arguments[0]} failed.")
    return own, everything
