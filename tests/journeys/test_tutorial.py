"""Every command of docs/tutorial.md, in order, as it is printed."""

import contextlib
import json
import re

import numpy as np
import pytest
from PIL import Image

import ccr_ray
from tests.journeys.commands import ROOT, Started, run
from tests.kubernetes.waiting import answers, free_port
from tests.layouts import write
from tests.sweeps import rows

pytestmark = pytest.mark.slow


def test_from_a_folder_to_a_served_model(tmp_path):
    with np.load(ROOT / "ccr_ray/data/sample/fashion-mnist.npz") as sample:
        pictures = dict(zip(sample["classes"], sample["train"], strict=True))
    for name in ("sandal", "sneaker", "ankle boot"):
        for number, pixels in enumerate(pictures[name][:10]):
            write(tmp_path / "photos" / name / f"{number}.png", Image.fromarray(pixels))
        for number, pixels in enumerate(pictures[name][10:20]):
            write(tmp_path / "unseen" / name / f"{number}.png", Image.fromarray(pixels))
    write(tmp_path / "new/shoe.png", Image.fromarray(pictures["sandal"][20]))

    port = free_port()
    text = (ROOT / "docs/tutorial.md").read_text().replace("5001", str(port))
    shell = {"cwd": tmp_path, "MLFLOW_DISABLE_TELEMETRY": "true"}
    with contextlib.ExitStack() as servers:
        for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
            if "mlflow models serve" in block:
                server = servers.enter_context(Started("bash", "-ec", block, **shell))
                server.until(lambda: answers(f"http://127.0.0.1:{port}/ping"), "it served")
            else:
                last = run("bash", "-eo", "pipefail", "-c", block, **shell)
    (answer,) = json.loads(last.stdout)["predictions"]
    (predicted,) = rows(tmp_path / "predictions.csv")
    assert answer["prediction"] == predicted["prediction"]
    assert answer["probability"] == pytest.approx(float(predicted["probability"]), abs=0.02)
    assert ccr_ray.evaluate(tmp_path / "sweep", tmp_path / "unseen").accuracy >= 0.73  # 22 of 30
    total = sum(concept["contribution"] for concept in answer["concepts"]) + answer["bias"]
    assert total == pytest.approx(answer["logit"], abs=1e-4)
