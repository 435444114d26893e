"""What each release offered still works, and what it wrote still opens. Never edit its folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ccr_ray
from ccr_ray.io.formats import plain
from tests.releases.curves import curve
from tests.releases.interface import facts
from tests.releases.make import write_images
from tests.sweeps import assert_all_agree, rows

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/interface.txt"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def test_every_flag_argument_and_key_is_still_there(release):
    then, now = set((release / "interface.txt").read_text().splitlines()), set(facts())
    assert {line for line in then - now if " requires " not in line} == set()
    owners = {line.partition(" takes ")[0] for line in then}
    newly_required = [line.partition(" requires ") for line in now - then if " requires " in line]
    assert [parts for parts in newly_required if parts[0] in owners] == []


def test_its_models_give_the_same_logits(release):
    x = np.load(release / "data.npz")["test_x"][:4]
    for name, logits in json.loads((release / "logits.json").read_text()).items():
        np.testing.assert_allclose(ccr_ray.load_model(release / name).logits(x), logits, atol=1e-5)


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parent.glob("*/curves.json")), ids=lambda f: f.parent.name
)
def test_its_recipes_give_the_same_loss_curves_on_every_trainer(file):
    for run, then in json.loads(file.read_text()).items():
        now = curve(*run.split())
        assert now.pop("losses") == pytest.approx(then.pop("losses"), rel=1e-3), run
        assert now == pytest.approx(then, rel=0.02), run


def test_its_model_explains_and_is_edited(release, tmp_path):
    (why,) = ccr_ray.explain(release / "model", data=release / "data.npz", rows=[0]).images
    calibrated = "novelty_limit" in json.loads((release / "model/config.json").read_text())
    assert (why.novelty is not None, why.unfamiliar) == (calibrated, False)
    given = {"data": release / "data.npz", "out": tmp_path / "edited", "remove": ["concept 0"]}
    assert len(ccr_ray.load_model(ccr_ray.edit(release / "model", **given).model).concepts) == 7


def test_its_sweep_is_read_chosen_from_and_extended(release, tmp_path, ray_instance):
    folder, data = release / "sweep", release / "data.npz"
    summary, table = json.loads((folder / "summary.json").read_text()), rows(folder / "trials.csv")
    front = plain(ccr_ray.status(folder).front)
    for now, then in zip(front, summary["front"], strict=True):
        assert now["trial"] == then["trial"]
        assert now["val"].items() >= then["val"].items()
    choice = ccr_ray.select(folder, out=tmp_path / "chosen", data=data)
    assert {key: getattr(choice.test, key) for key in summary["best"]["test"]} == pytest.approx(
        summary["best"]["test"], abs=1e-6
    )

    inputs = {"concepts": release / "concepts.npz", "space": release / "space.yaml"}
    ccr_ray.tune(data, out=folder, trials=5, **inputs)
    assert_all_agree(folder, 5)
    for then, now in zip(table, rows(folder / "trials.csv"), strict=False):
        assert now.items() >= (then | {"pareto_front": now["pareto_front"]}).items()


def test_its_store_is_reused_whole(release, tmp_path, tiny_clip):
    assert sum(ccr_ray.check(release / "store").counts.values()) == 24
    result = ccr_ray.embed(
        write_images(tmp_path / "images"), out=release / "store", encoder=tiny_clip
    )
    assert (result.embedded, result.reused) == (0, 24)
