"""What each release offered still works, and what it wrote still opens. Never edit its folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ccr_ray
from ccr_ray.embedding.store import open_store
from ccr_ray.embedding.stored_regions import regions_of
from ccr_ray.io.formats import plain
from ccr_ray.sweep.space import load_space
from tests.releases.curves import curve
from tests.releases.interface import code_in, facts, names_in, parts
from tests.releases.make import COLOURS, write_images, write_squares
from tests.sweeps import assert_all_agree, rows

HERE = Path(__file__).parent
# Format version -> a release that wrote its sweep in it.
SWEEPS = {
    json.loads(file.read_text())["format_version"]: file.parents[1]
    for file in sorted(HERE.glob("*/sweep/sweep.json"), reverse=True)
}
# As the changelog says, these no longer count a concept that scores below zero as a reason.
REDEFINED = {"readability", "reasons_per_image"}


def each(pattern):
    """Runs a test on each release's files of this pattern."""
    found = sorted(HERE.glob(f"*/{pattern}"))
    return pytest.mark.parametrize("file", found, ids=lambda file: str(file.relative_to(HERE)))


@pytest.fixture(params=sorted(HERE.glob("*/interface.txt")), ids=lambda file: file.parent.name)
def release(request, tmp_path):
    return shutil.copytree(request.param.parent, tmp_path / "release")


def test_every_flag_argument_and_key_is_still_there_or_in_the_changelog(release):
    then, now = set((release / "interface.txt").read_text().splitlines()), set(facts())
    announced = names_in(code_in((HERE.parents[1] / "CHANGELOG.md").read_text()))
    gone = [parts(line) for line in then - now if " requires " not in line]
    assert [fact for fact in gone if not names_in(fact[2] or fact[0]) & announced] == []
    called = {owner for owner, verb, _ in map(parts, then) if verb in ("takes", "argument")}
    required = [parts(line) for line in now - then if " requires " in line]
    assert [fact for fact in required if fact[0] in called] == []


def test_its_models_give_the_same_logits(release):
    x = np.load(release / "data.npz")["test_x"][:4]
    for name, logits in json.loads((release / "logits.json").read_text()).items():
        np.testing.assert_allclose(ccr_ray.load_model(release / name).logits(x), logits, atol=1e-5)


@each("region-logits.json")
def test_its_grounded_models_give_the_same_logits(file):
    x = np.load(file.with_name("regions.npy"))
    for name, logits in json.loads(file.read_text()).items():
        model = ccr_ray.load_model(file.parent / name)
        np.testing.assert_allclose(model.logits(x), logits, atol=1e-4, err_msg=name)


@each("image-logits.json")
def test_its_models_give_the_same_logits_for_image_files_and_strips(file, tmp_path, tiny_clip):
    test = write_squares(tmp_path) / "test"
    images = [test / name / f"{number}.bmp" for name in COLOURS for number in (0, 1)]
    options = ccr_ray.DataOptions(encoder=tiny_clip)
    for name, logits in json.loads(file.read_text()).items():
        explained = ccr_ray.explain(file.parent / name, images, options=options).images
        assert [why.logit for why in explained] == pytest.approx(logits, abs=0.02), name


@each("taught")
def test_its_taught_model_keeps_its_patterns_labels_erasure_and_cut(file, tmp_path, tiny_clip):
    given = {
        "data": file.with_name("region-store"),
        "options": ccr_ray.DataOptions(encoder=tiny_clip),
    }
    edited = ccr_ray.edit(file, out=tmp_path / "edited", remove=["a corner"], **given).model
    for model in map(ccr_ray.load_model, (file, edited)):
        assert model.source("a green patch") == "examples"
        assert "discovered" in map(model.source, model.concepts)
        assert len(model.taught["a red square"]) == 24
        assert list(model.erased) == ["a white stripe"]
        assert float(model.cuts[model.concepts.index("a blue square")]) == pytest.approx(0.1)
        assert list(model.constraints.forbidden["green"]) == ["gravel"]


@each("**/*.yaml")
def test_its_search_spaces_open(file):
    assert load_space(file).search


@each("*-sweep")
def test_its_rule_sweeps_are_read_and_chosen_from(file, tmp_path, tiny_clip):
    release = shutil.copytree(file.parent, tmp_path / "release")
    folder, grounded = release / file.name, file.name.startswith("grounded")
    summary = json.loads((folder / "summary.json").read_text())
    assert [member.trial for member in ccr_ray.status(folder).front] == [
        member["trial"] for member in summary["front"]
    ]
    data = release / ("region-store" if grounded else "data.npz")
    choice = ccr_ray.select(folder, out=tmp_path / "chosen", data=data)
    assert choice.test.accuracy == pytest.approx(summary["best"]["test"]["accuracy"])


@pytest.mark.slow
@each("unused-sweep")
def test_its_sweep_of_parameters_that_the_recipe_does_not_use_is_extended(
    file, tmp_path, ray_instance
):
    release = shutil.copytree(file.parent, tmp_path / "release")
    inputs = {"concepts": release / "concepts.npz", "space": release / "unused-space.yaml"}
    ccr_ray.tune(release / "data.npz", out=release / file.name, trials=3, **inputs)
    assert_all_agree(release / file.name, 3)


@each("unused")
def test_its_model_of_parameters_that_the_recipe_does_not_use_is_edited(file, tmp_path):
    given = {"data": file.with_name("data.npz"), "out": tmp_path, "remove": ["concept 0"]}
    assert len(ccr_ray.load_model(ccr_ray.edit(file, **given).model).concepts) == 7


@each("curves.json")
def test_its_dense_recipes_give_the_same_loss_curves_on_every_trainer(file):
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


def test_its_sweep_is_read_and_chosen_from(release, tmp_path):
    folder, data = release / "sweep", release / "data.npz"
    summary = json.loads((folder / "summary.json").read_text())
    front = plain(ccr_ray.status(folder).front)
    for now, then in zip(front, summary["front"], strict=True):
        assert now["trial"] == then["trial"]
        assert now["val"].items() >= then["val"].items()
    choice = ccr_ray.select(folder, out=tmp_path / "chosen", data=data)
    then = {key: value for key, value in summary["best"]["test"].items() if key not in REDEFINED}
    assert {key: getattr(choice.test, key) for key in then} == pytest.approx(then, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("version", SWEEPS)
def test_a_sweep_of_each_format_is_extended(version, tmp_path, ray_instance):
    release = shutil.copytree(SWEEPS[version], tmp_path / "release")
    folder, data = release / "sweep", release / "data.npz"
    table = rows(folder / "trials.csv")
    inputs = {"concepts": release / "concepts.npz", "space": release / "space.yaml"}
    ccr_ray.tune(data, out=folder, trials=5, **inputs)
    assert_all_agree(folder, 5)
    for then, now in zip(table, rows(folder / "trials.csv"), strict=False):
        assert now.items() >= (then | {"pareto_front": now["pareto_front"]}).items()


def test_its_store_is_reused_whole(release, tmp_path, tiny_clip):
    assert sum(ccr_ray.check(release / "store").counts.values()) == 24
    result = ccr_ray.embed(
        write_images(tmp_path / "images"),
        out=release / "store",
        options=ccr_ray.DataOptions(encoder=tiny_clip),
    )
    assert (result.embedded, result.reused) == (0, 24)


@each("region-store")
def test_its_store_of_regions_is_read_and_reused_whole(file, tmp_path, tiny_clip):
    store = shutil.copytree(file, tmp_path / "store")
    result = ccr_ray.embed(
        write_squares(tmp_path / "squares"),
        out=store,
        options=ccr_ray.DataOptions(encoder=tiny_clip),
    )
    assert (result.embedded, result.reused, result.regions) == (0, 72, 16)
    regions = regions_of(open_store(store)).read(np.arange(0, 72, 12))
    np.testing.assert_allclose(regions, np.load(file.with_name("regions.npy")), atol=1e-3)
