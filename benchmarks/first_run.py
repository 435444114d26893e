"""The README's command beside `ccr embed`, each with nothing cached but the weights.

python -m benchmarks.first_run PHOTOS
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time


def main() -> None:
    photos = sys.argv[1]
    embed = timed("embed", photos, "--encoder", "siglip2")
    tune = timed("tune", photos, "--space", "grounded")
    print(f"\nembed: {embed:.0f} s; tune: {tune:.0f} s; ratio: {tune / embed:.2f}")


def timed(*arguments: str) -> float:
    """Prints each line of the command's log with its time, which shows where the time goes."""
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "ccr_ray", *arguments, "--out", f"{home}/out"]
        fresh = os.environ | {"CCR_HOME": home, "CCR_CACHE": home}
        started = time.perf_counter()
        with subprocess.Popen(
            command, env=fresh, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            for line in process.stdout or ():
                print(f"{time.perf_counter() - started:5.0f} s  {line}", end="", flush=True)
        if process.returncode:
            raise SystemExit(f"ccr {arguments[0]} failed.")
        return time.perf_counter() - started


if __name__ == "__main__":
    main()
