"""A script: when stdin closes, which means that its parent died, end some processes.

Usage: watchdog.py FOLDER_TO_REMOVE PID...
"""

import contextlib
import shutil
import sys

import psutil


def main(folder: str, *pids: str) -> None:
    # Taken now, each remembers its start time, so a process that later gets its id is safe.
    processes = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(pid)))
    sys.stdin.buffer.read()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=1)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
