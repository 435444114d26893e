"""A script: when stdin closes, which means that its parent died, end that parent's Ray.

Usage: watchdog.py FOLDER. The processes of that Ray, and no others, have FOLDER as their HOME.
"""

import contextlib
import shutil
import sys
import time

import psutil

if __name__ == "__main__":
    folder = sys.argv[1]
    sys.stdin.buffer.read()
    for _ in range(3):  # A process may be starting while the others are ended.
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("HOME") == folder:
                    process.kill()
        time.sleep(0.3)
    shutil.rmtree(folder, ignore_errors=True)
