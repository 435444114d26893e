import csv
import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from ccr_ray import DataOptions
from ccr_ray.cli import app
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import LITE_NOTICE
from ccr_ray.workflows.reproduce import ON_DATA, reproduce
from tests import synthetic

SHAPE = {"classes": 8, "sizes": (400, 400, 40), "noise": 1.5, "concepts": 48}


def table(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def verdicts(result, experiment):
    return [claim.held for claim in result.claims if claim.experiment == experiment]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    images, concepts = synthetic.arrays(**SHAPE)
    # Matplotlib raises on these if it reads them as mathematics.
    images["classes"] = np.array([rf"$\nope{c}$" for c in range(8)])
    concepts["names"] = np.array([rf"=$\nope{i}$" for i in range(48)])
    np.savez(folder / "data.npz", **images, encoder="lite")
    np.savez(folder / "concepts.npz", **concepts)
    return {"data": folder / "data.npz", "concepts": folder / "concepts.npz"}


@pytest.fixture(scope="module")
def done(ray_instance, inputs, tmp_path_factory):
    out = tmp_path_factory.mktemp("all")
    settings = {"epochs": 6, "lr_concepts": 0.1, "length": 3}
    return reproduce("all", **inputs, out=out, seeds=2, settings=settings), out


def test_theory_holds_from_the_command_line(tmp_path):
    words = ["reproduce", "theory", "--out", str(tmp_path), "--seeds", "2", "--json"]
    result = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)
    assert [claim["held"] for claim in result["claims"]] == [True] * 6
    last = [row for row in table(tmp_path / "theory.csv") if row["step"] == "2000"]
    assert [float(row["distance"]) < 1e-5 for row in last] == [False, False, True, True]


@pytest.mark.parametrize("name", ON_DATA)
@pytest.mark.slow
def test_each_experiment_writes_a_figure_numbers_and_claims(done, name):
    result, out = done
    with Image.open(out / f"{name}.png") as figure:
        # Axes, grids and labels are grey, so only plotted data has colour.
        saturation = np.asarray(figure.convert("RGB").convert("HSV"))[..., 1]
        assert (saturation > 100).sum() > 500
    saved = json.loads((out / f"{name}.json").read_text())
    assert saved["notice"] == LITE_NOTICE
    assert [claim["held"] for claim in saved["claims"]] == verdicts(result, name) != []


@pytest.mark.slow
def test_each_radius_bounds_the_deviation_and_only_its_removal_passes_it(done):
    result, out = done
    for row in table(out / "radius.csv"):
        assert float(row["max_deviation"]) <= float(row["radius"])
    farthest = {row["variant"]: float(row["max_deviation"]) for row in table(out / "ablation.csv")}
    assert farthest["Full"] <= 0.1 < farthest["No projection"]
    assert verdicts(result, "ablation")[1::2] == [True, True]


@pytest.mark.slow
def test_the_threshold_claims_follow_from_the_numbers(done):
    result, out = done
    rows = [row for row in table(out / "threshold.csv") if row["seed"] == "0"]
    thresholds, lengths = ([float(row[key]) for row in rows] for key in ("threshold", "ael"))
    assert thresholds == sorted(set(thresholds))
    assert lengths == sorted(lengths, reverse=True)
    assert verdicts(result, "threshold") == [True, True]


@pytest.mark.slow
def test_a_given_threshold_is_one_of_those_that_are_tried(ray_instance, inputs, tmp_path):
    settings = {"threshold": 0.215, "epochs": 1}
    result = reproduce("threshold", **inputs, out=tmp_path, seeds=1, settings=settings)
    thresholds = [float(row["threshold"]) for row in table(tmp_path / "threshold.csv")]
    assert 0.215 in thresholds[1:-1]
    assert verdicts(result, "threshold")[0]


@pytest.mark.slow
def test_ip_omp_gets_ccrs_measured_length(done):
    rows = table(done[1] / "accuracy.csv")
    ccr = [float(row["ael"]) for row in rows if (row["method"], row["epoch"]) == ("CCR", "6")]
    (pursuit,) = (row for row in rows if row["method"] == "IP-OMP")
    assert float(pursuit["ael"]) == round(np.mean(ccr))


@pytest.mark.slow
def test_dispersion_counts_every_pair_at_its_cosine(done):
    vectors = synthetic.arrays(**SHAPE)[1]["embeddings"]
    cosines = (vectors @ vectors.T)[np.triu_indices(48, 1)]
    rows = table(done[1] / "dispersion.csv")
    above = sum(int(row["pairs_before"]) for row in rows if float(row["cosine_from"]) >= 0.5)
    assert above == (cosines >= 0.5).sum()
    assert verdicts(done[0], "dispersion")[0]


@pytest.mark.slow
def test_cases_shows_both_models_on_the_same_validation_images(done):
    rows = table(done[1] / "cases.csv")
    refined, unrefined = (
        {r["image"] for r in rows if r["model"] == m} for m in ("refined", "unrefined")
    )
    assert refined == unrefined
    assert [name[:4] for name in refined] == ["val["] * 4
    assert all(row["concept"].startswith("'=$") for row in rows if row["concept"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("radius", {"lr_concepts": 0}, [False] * 3),
        ("ablation", {"lr_concepts": 0, "dispersion": 1}, [False] * 4),
        ("dispersion", {"dispersion": 1}, [False, True]),
        ("richness", {"lr_head": 3e38, "epochs": 3}, [False]),
    ],
)
def test_claims_fail_where_the_effect_is_absent(
    ray_instance, inputs, tmp_path, name, settings, expected
):
    result = reproduce(name, **inputs, out=tmp_path, seeds=1, settings={"epochs": 1} | settings)
    assert verdicts(result, name) == expected


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("radios", {}, "Did you mean 'radius'"),
        ("theory", {}, "makes its own data"),
        ("radius", {"concepts": None}, "Give DATA and --concepts"),
        ("radius", {"data": "absent", "settings": {"epoch": 1}}, "Did you mean 'epochs'"),
        ("radius", {"data": "absent", "settings": {"fidelity": 2}}, "`fidelity` has no effect"),
        (
            "presence",
            {"data": None, "concepts": None, "settings": {"optimizer": "sgd"}},
            "`optimizer` has no effect",
        ),
        ("threshold", {"settings": {"code": "topk"}}, "do not set `code=topk`"),
        ("ablation", {"settings": {"radius": "none"}}, "radius above 0"),
    ],
)
def test_bad_requests_are_refused(inputs, tmp_path, name, change, message):
    with pytest.raises(InputError, match=message):
        reproduce(name, **inputs | change, out=tmp_path)


def test_presence_is_not_claimed_for_an_encoder_that_knows_no_words(tiny_clip, tmp_path):
    given = {"settings": {"epochs": 1}, "options": DataOptions(encoder=tiny_clip)}
    result = reproduce("presence", out=tmp_path, seeds=1, **given)
    assert verdicts(result, "presence") == [False, False]
    rows = table(tmp_path / "presence.csv")
    assert all(
        int(r["listed_and_present"]) <= min(int(r["listed"]), int(r["present"])) for r in rows
    )
