"""Every command of docs/tutorial.md, in order, as it is printed."""

import contextlib
import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image

import ccr_ray
from ccr_ray.cli import app
from tests.deployed import APART, environment
from tests.journeys.commands import ACTIVATED, ROOT, Started, run
from tests.kubernetes.waiting import answers, free_port
from tests.layouts import write
from tests.sweeps import rows

pytestmark = pytest.mark.slow


def write_shoes(folder):
    with np.load(ROOT / "ccr_ray/data/sample/fashion-mnist.npz") as sample:
        images = dict(zip(sample["classes"], sample["train"], strict=True))
    for name in ("sandal", "sneaker", "ankle boot"):
        for number, pixels in enumerate(images[name][:10]):
            write(folder / "photos" / name / f"{number}.png", Image.fromarray(pixels))
        for number, pixels in enumerate(images[name][10:20]):
            write(folder / "unseen" / name / f"{number}.png", Image.fromarray(pixels))
    write(folder / "new/shoe.png", Image.fromarray(images["sandal"][20]))


def steps(markdown):
    """Each `ccr` command in the shell blocks, and each run of other lines between them."""
    for block in re.findall(r"```sh\n(.*?)```", markdown.replace("\\\n", ""), re.DOTALL):
        yield from filter(str.strip, re.split(r"^(ccr .*)", block, flags=re.MULTILINE))


def test_from_a_folder_to_a_model_served_with_only_its_logged_requirements(tmp_path, monkeypatch):
    write_shoes(tmp_path)
    monkeypatch.chdir(tmp_path)
    port, path = free_port(), f"{environment('serving')}/bin:{ACTIVATED['PATH']}"
    with contextlib.ExitStack() as servers:
        for step in steps((ROOT / "docs/tutorial.md").read_text().replace("5001", str(port))):
            if step.startswith("ccr "):  # In this process, which has imported PyTorch already.
                assert not app(shlex.split(step)[1:], standalone_mode=False)
            elif "mlflow models serve" in step:
                server = Started("bash", "-ec", step, cwd=tmp_path, PATH=path, **APART)
                servers.enter_context(server)
                server.until(lambda: answers(f"http://127.0.0.1:{port}/ping"), "it served")
            else:
                last = run("bash", "-eo", "pipefail", "-c", step, cwd=tmp_path)
    (served,) = json.loads(last.stdout)["predictions"]
    (predicted,) = rows(tmp_path / "predictions.csv")
    assert served["prediction"] == predicted["prediction"]
    assert served["probability"] == pytest.approx(float(predicted["probability"]), abs=0.02)
    assert ccr_ray.evaluate(tmp_path / "sweep", tmp_path / "unseen").accuracy >= 0.73  # 22 of 30
    total = sum(concept["contribution"] for concept in served["concepts"]) + served["bias"]
    assert total == pytest.approx(served["logit"], abs=1e-4)
