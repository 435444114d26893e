"""A script: when stdin closes, which means that its parent died, end that parent's Ray.

Usage: watchdog.py FOLDER. The processes of that Ray, and no others, have FOLDER as their HOME.
"""

import contextlib
import shutil
import sys
import time

import psutil

_ROUNDS = 3  # A process may be starting while the others are ended.


def main(folder: str) -> None:
    sys.stdin.buffer.read()
    for _ in range(_ROUNDS):
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("HOME") == folder:
                    process.kill()
        time.sleep(0.3)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
