"""Python programs in processes of their own, for tests that start or kill a Ray."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

import psutil


@contextmanager
def running(program, *arguments, wrapper=(), **environment):
    """Yield the process, with its stdout as a pipe of text. It is ended if it still runs."""
    command = [*wrapper, sys.executable, "-u", "-c", textwrap.dedent(program), *map(str, arguments)]
    with subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(program, *arguments, **options):
    with running(program, *arguments, **options) as process:
        output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    return output


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def survivors(processes, patience=30):
    """Those that have not ended in time."""

    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + patience
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return list(filter(alive, processes))
