"""`ccr`, Ray and MLflow as a user starts them: each in a process of its own."""

import contextlib
import json
import multiprocessing.forkserver
import os
import runpy
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.kubernetes.waiting import answers, free_port, until
from tests.processes import descendants, survivors

ROOT = Path(__file__).parents[2]
# As after `source .venv/bin/activate`.
ACTIVATED = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
WITHOUT_MODELS = {"HF_HOME": os.devnull, "HF_HUB_OFFLINE": "1"}


def run(*command, cwd=ROOT, expect=0, **environment):
    env = os.environ | ACTIVATED | environment
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=env, cwd=cwd, timeout=900
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done


class _Background:
    """A background command, whose output so far is in `said`. It and its children end with it."""

    @property
    def said(self):
        return Path(self._log.name).read_text()

    def until(self, condition, what):
        def still_running():
            assert self.poll() is None or condition(), f"It ended before {what}:\n{self.said}"

        return until(condition, what, unless=still_running, every=0.1)

    def end(self):
        if self.poll() is None:
            family = [psutil.Process(self.pid), *descendants(self)]
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            survivors(family)
        self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.end()
        self._log.close()


class Started(_Background, subprocess.Popen):
    def __init__(self, *command, cwd=ROOT, **environment):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115  Closed in __exit__.
        super().__init__(
            list(map(str, command)),
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=os.environ | ACTIVATED | environment,
            cwd=cwd,
            start_new_session=True,
            # A shell's background jobs ignore Ctrl-C, and their children would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )


class Forked(_Background):
    """`python -m MODULE` in a process of its own, forked from one that has done the imports.

    Importing is much of what a short sweep does. A test of how a process starts or exits needs
    `Started`.
    """

    def __init__(self, module, *arguments, cwd=ROOT, **environment):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115  Closed in __exit__.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.journeys.preloaded"])
        with contextlib.chdir(ROOT):  # The server finds `tests` in its working directory.
            multiprocessing.forkserver.ensure_running()
        variables = os.environ | ACTIVATED | environment
        job = module, list(map(str, arguments)), variables, cwd, self._log.name
        self._process = context.Process(target=_run_module, args=job)
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill
        self.terminate = self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=900):
        self._process.join(timeout)
        assert self.poll() is not None, f"It did not end:\n{self.said}"
        return self.poll()


def _run_module(module, arguments, environment, cwd, log):
    """In the fork: become `python -m MODULE ARGUMENTS`, started in a session of its own."""
    os.setsid()
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(cwd)
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__")


def run_forked(module, *arguments, expect=0, **environment):
    """All that it printed, on either stream."""
    with Forked(module, *arguments, **environment) as command:
        assert command.wait() == expect, command.said
        return command.said


def trial_workers(process):
    """Ray titles a worker by its class, or by the class in which Tune wraps that."""
    return titled(process, "ray::TrialActor", "ray::ResourceTrainable")


def titled(process, *marks):
    found = []
    for child in descendants(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            if any(mark in " ".join(child.cmdline()) for mark in marks):
                found.append(child)
    return found


def finished_trials(folder):
    """Trial number -> its record, straight from the journal."""
    file = Path(folder, "study.log")
    entries = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    attributes = (entry.get("user_attr") or {} for entry in entries)
    return {a["record"]["number"]: a["record"] for a in attributes if "record" in a}


@contextlib.contextmanager
def mlflow_server(folder, port):
    command = ["mlflow", "server", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    command += ["--artifacts-destination", folder / "artifacts"]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with Started(*command, cwd=folder, **settings) as server:
        server.until(lambda: answers(f"http://127.0.0.1:{port}/health"), "MLflow answered")
        yield server


@contextlib.contextmanager
def ray_head(home, **environment):
    """Yields the variables that `ray job` needs. The head's CCR_HOME is `home`."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Stops its cloud metadata requests.
    dashboard = free_port()
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    settings = {"HOME": str(home), "CCR_HOME": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # Idle workers and the node's own statistics would take much of two cores.
    settings |= {"RAY_enable_worker_prestart": "0", "REPORTER_UPDATE_INTERVAL_MS": "60000"}
    command = ["ray", "start", "--head", "--block", "--disable-usage-stats", "--num-cpus", 2]
    command += ["--port", free_port(), "--dashboard-port", dashboard]
    command += ["--dashboard-agent-listen-port", free_port()]
    # On a busy machine, Ray gives up on its own agent after a fixed few seconds.
    for _ in range(4):
        with Started(*command, **token, **settings, **environment) as head:
            until(lambda h=head: h.poll() is not None or "runtime started" in h.said, "Ray")
            if head.poll() is None:
                yield head, token | {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}"}
                return
            said = head.said
    raise AssertionError(f"Ray did not start:\n{said}")
