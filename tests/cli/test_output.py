import itertools
import json
import logging
import os
import re
import subprocess
import sys
import threading
import unicodedata
from types import SimpleNamespace

import pytest

import ccr_ray
from ccr_ray.cli import app, describe, output
from ccr_ray.core import progress
from ccr_ray.core.errors import InputError
from ccr_ray.sweep.front import pareto_front, varying
from ccr_ray.sweep.summary import FrontMember
from tests.trials import OBJECTIVES, record

HOSTILE = "cat\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e"
SHOWN = r"cat\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e"


@pytest.fixture
def run(monkeypatch):
    """`output.run`, which leaves this process as it was."""
    logger = logging.getLogger("ccr_ray")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setattr(output.signal, "signal", lambda *handler: None)
    levels = {one: one.level for one in (logger, progress.log)}
    yield output.run
    for one, level in levels.items():
        one.setLevel(level)


@pytest.mark.parametrize("words", ["rules m", "rules m --verbose", "--verbose rules m"])
def test_steps_show_only_with_verbose_and_progress_always(words, run, capfd, monkeypatch):
    def rules(model):
        logging.getLogger("ccr_ray.data").info("A step.")
        logging.getLogger("ccr_ray.data").warning("A fault.")
        progress.announce("A wait.")
        return {}

    monkeypatch.setitem(vars(ccr_ray), "rules", rules)
    run(lambda: app([*words.split(), "--json"], standalone_mode=False))
    steps = ["A step."] * ("--verbose" in words)
    lines = capfd.readouterr().err.splitlines()
    assert lines == ["Starting.", *steps, "Warning: A fault.", "A wait."]


def test_no_control_character_is_left_but_tab_and_newline():
    shown = output.printable("".join(map(chr, range(sys.maxunicode + 1))))
    assert {c for c in shown if unicodedata.category(c) == "Cc"} == {"\t", "\n"}


def test_json_is_alone_on_stdout_whatever_libraries_print(capfd):
    def work():
        print("from Python")
        os.write(1, b"from a library")
        return {"rows": 1}

    output.present(work, str, True)
    out, err = capfd.readouterr()
    assert (json.loads(out), err) == ({"rows": 1}, "from Python\nfrom a library")


def test_escape_codes_reach_neither_stream(run, capfd):
    def work():
        logging.getLogger("ccr_ray.data").warning("The class %s is empty.", HOSTILE)
        return SimpleNamespace(notice=HOSTILE)

    def command():
        output.present(work, lambda result: HOSTILE + output.table(["name"], [[HOSTILE]]), False)
        raise InputError(HOSTILE)

    with pytest.raises(SystemExit):
        run(command)
    out, err = capfd.readouterr()
    assert (out.count(SHOWN), err.count(SHOWN)) == (3, 2)
    assert "\x1b" not in out + err


def test_a_table_lines_up_wide_and_escaped_names():
    lines = output.table(["name", "n"], [["猫咪", 1], ["\x1b", 2], ["a\nb", 3]]).splitlines()
    assert lines == ["name  n", "猫咪  1", r"\x1b  2", "a b   3"]


def test_the_front_leaves_out_an_objective_that_is_the_same_in_every_trial():
    trials = [record(0, 0.8, 3, 0.1), record(1, 0.7, 2, 0.1), record(2, 0.5, 9, 0.3, "pruned")]
    result = SimpleNamespace(trials=3, states={"complete": 2, "pruned": 1}, hypervolume=0.5)
    result.front = [
        FrontMember(t.number, t.params, t.val) for t in pareto_front(trials, OBJECTIVES)
    ]
    result.varying = [objective.name for objective in varying(trials, OBJECTIVES)]
    rows = [re.split(r"  +", line) for line in describe.front(result).splitlines()[2:]]
    assert rows == [
        ["trial", "accuracy", "concepts per image"],
        ["1", "70.0%", "2.0"],
        ["0", "80.0%", "3.0"],
    ]


def test_a_command_speaks_before_it_imports_anything_heavy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "ccr_ray", "reproduce", "theory"]
    command += ["--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        before = list(itertools.takewhile(lambda line: line != "Starting.\n", process.stderr))
        process.kill()
    assert all(line.startswith("import time:") for line in before)
    assert not [line for line in before if re.search(r"\| +(torch|numpy|ray|mlflow)\b", line)]


def test_work_that_says_nothing_is_not_silent(run, monkeypatch):
    monkeypatch.setattr(output, "_LONGEST_SILENCE", 0.01)
    heard = threading.Event()

    def work():
        listener = logging.Handler()
        listener.emit = lambda record: "Still working" in record.getMessage() and heard.set()
        logging.getLogger("ccr_ray").addHandler(listener)
        assert heard.wait(60)

    run(lambda: output.present(work, str, False))
