"""The command's streams, its JSON keys and its exit codes."""

import inspect
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import ccr_ray
from ccr_ray.cli import app
from ccr_ray.workflows import train as workflow
from tests import synthetic
from tests.processes import output_of
from tests.sweeps import CCR

METRICS = {"accuracy", "ael", "asr", "aced", "max_deviation", "text_drift", "empty_rate"}
JOBS = sorted(Path(__file__).parents[2].glob("jobs/*.py"))


def ccr(*arguments, program=CCR, cwd=None, **environment):
    command, env = [*program, *map(str, arguments)], os.environ | environment
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd)


def job(name, *arguments, **options):
    return ccr(*arguments, program=[CCR[0], str(JOBS[0].with_name(name))], **options)


def here(*arguments):
    """Without a new process, which is quicker."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    data, concepts = synthetic.write(folder)
    settings = ["--recipe", "paper", "--set", "threshold=0.6", "--set", "epochs=3"]
    settings += ["--set", "trainer=plain", "--json"]
    return data, json.loads(
        here("train", data, "--concepts", concepts, "--out", folder / "m", *settings)
    )


def test_help_loads_nothing_heavy():
    program = """
        import sys, ccr_ray.cli
        print({"torch", "numpy", "ray", "mlflow", "optuna", "pyarrow"} & set(sys.modules))
    """
    assert output_of(program) == "set()\n"


def test_every_command_is_a_function_and_is_documented():
    manual = "".join(f.read_text() for f in JOBS[0].parents[1].glob("docs/*.md"))
    for command in app.registered_commands:
        name = command.callback.__name__
        taken = inspect.signature(getattr(ccr_ray, name)).parameters
        declared = inspect.signature(inspect.unwrap(command.callback))
        for parameter in declared.parameters.values():
            if parameter.default is None:  # It is then left out of the call.
                assert taken[parameter.name].default in (None, ())
            assert parameter.name in taken or parameter.name == "as_json"
        assert f"ccr {name.replace('_', '-')}" in manual


def test_json_has_the_promised_keys(trained, tmp_path):
    data, result = trained
    assert result.keys() >= {"model", "params", "val", "test", "train_images_per_second"}
    assert (result["params"]["threshold"], result["params"]["epochs"]) == (0.6, 3)
    assert result["val"].keys() >= METRICS

    model = result["model"]
    evaluated = json.loads(here("evaluate", model, data, "--json"))
    assert evaluated.items() >= (result["test"] | {"split": "test"}).items()
    predicted = json.loads(here("predict", model, data, "--out", tmp_path / "p.csv", "--json"))
    assert (predicted["out"], predicted["rows"]) == (str(tmp_path / "p.csv"), 400)
    images = json.loads(here("explain", model, "--data", data, "--row", 2, 0, "--json"))["images"]
    assert [image["image"] for image in images] == ["test[2]", "test[0]"]
    assert images[0].keys() >= {"prediction", "logit", "bias", "concepts"}
    edits = ["--remove", "concept 1", "--out", tmp_path / "e", "--json"]
    edited = json.loads(here("edit", model, "--data", data, *edits))
    assert (edited["model"], edited["before"]) == (str(tmp_path / "e"), result["val"])


def test_doubtful_names_lead_the_summary_and_are_in_the_json(trained, tmp_path, monkeypatch):
    data, result = trained
    assert result["names_doubtful"] is False
    finish = workflow.run_to_end
    monkeypatch.setattr(workflow, "run_to_end", lambda t: replace(finish(t), names_doubtful=True))
    words = ["train", data, "--concepts", data.with_name("concepts.npz"), "--set", "epochs=1"]
    words += ["--set", "trainer=plain", "--set", "min_batches=2"]
    assert json.loads(here(*words, "--out", tmp_path / "a", "--json"))["names_doubtful"] is True
    lines = here(*words, "--out", tmp_path / "b").splitlines()
    assert lines[0].startswith("The concept names cannot be trusted")
    assert lines[-1].startswith(f"Next, open {tmp_path}/b/report.html")


def test_an_image_with_no_concept_says_so(trained):
    data, result = trained
    assert result["test"]["empty_rate"] > 0
    words = here("explain", result["model"], "--data", data, "--row", *range(100))
    assert words.count("no concept is present") == round(100 * result["test"]["empty_rate"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--time-budget", "soon"], "--time-budget 'soon'"),
        (["--set", "epochs"], "NAME=VALUE"),
        (["--val-fraction", "2"], "--val-fraction"),
        (["--concurrency", "0"], "--concurrency"),
    ],
)
def test_bad_input_exits_2_with_no_traceback(flags, message):
    done = ccr("tune", "data", "--concepts", "list", "--out", "out", *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("script", JOBS, ids=lambda script: script.name)
def test_a_job_is_executable_and_takes_data_as_an_option(script):
    assert os.access(script, os.X_OK)
    assert script.read_text().startswith("#!/usr/bin/env python3\n")
    assert "--data" in job(script.name, "--help").stdout


def test_a_job_without_data_says_where_to_get_and_put_it(ccr_home, tmp_path):
    done = job("tune_places365.py")
    assert done.returncode == 2
    assert "places2.csail.mit.edu" in done.stderr
    assert str(ccr_home / "data/places365") in done.stderr
    assert f"{tmp_path}/x" in job("tune_cub.py", CCR_DATA=f"{tmp_path}/x").stderr


def test_a_job_keeps_its_results_out_of_its_temporary_folder(ccr_home, tmp_path):
    scratch = tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1"
    scratch.mkdir(parents=True)
    moved = job("tune_cub.py", "--out", "mine", cwd=scratch)
    assert f"--out is {ccr_home}/sweeps/mine" in moved.stderr
    refused = job("tune_cub.py", cwd=scratch, MLFLOW_TRACKING_URI="sqlite:///runs.db")
    assert "which Ray deletes" in refused.stderr
