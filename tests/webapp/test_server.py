"""The review server, over real HTTP: its guards, its journal, and what it saves."""

import io
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from flask import Flask
from PIL import Image
from typer.testing import CliRunner

import ccr_ray
from ccr_ray import InputError
from ccr_ray.cli import app
from ccr_ray.webapp.server import guard, host_names
from tests import planted
from tests.evaluation.problems import without_folds
from tests.wardrobe import HOSTILE_CLASS, HOSTILE_PHRASE, PHRASES, wardrobe
from tests.webapp.pages import serving


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return wardrobe(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def quick(base, tmp_path_factory):
    """The model and the data, where cross-validation is not the point."""
    return without_folds(base / "model", tmp_path_factory.mktemp("quick")), base / "store"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def client(base, out):
    with serving(base / "model", base / "store", out) as client:
        client.settled()
        yield client


def test_every_address_needs_the_token(client):
    assert client.root.startswith("http://127.0.0.1:")
    for path in ("", "static/start.js", "static/shared.css", "image/0", "api/state", "missing"):
        for query in ("", "token=", "token=é", client.token[:-1], f"{client.token}x"):
            for send in (client.http.get, client.http.post):
                assert send(f"{client.root}/{path}?{query}").status_code == 403
    assert "default-src 'none'" in client.get("").headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # a tunnel
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked(headers, status, client):
    assert client.post("state", json={}, headers=headers).status_code == status


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("192.0.2.1:80", None, 200),
        (socket.gethostname(), None, 200),
        ("x.example", None, 403),
        ("review.ml.svc:8765", "http://review.ml.svc:8765", 200),  # a Kubernetes Service
        ("review.example.org", "https://review.example.org", 200),  # a proxy that ends HTTPS
        ("127.0.0.1:8765", "https://review.example.org", 200),  # one that changes the Host too
        ("review.example.org", "https://x.example", 403),
    ],
)
def test_on_a_network_only_addresses_and_allowed_names_pass(host, origin, status):
    guarded = Flask(__name__)
    guarded.get("/")(lambda: "in")
    allowed = host_names(["https://Review.example.org/ccr/", "review.ml.svc:8765"])
    guard(guarded, "secret", "0.0.0.0", allowed, loopback=False)
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    response = guarded.test_client().get("/?token=secret", headers=headers)
    assert response.status_code == status
    assert status == 200 or "--allow-host" in response.text


def test_only_training_and_validation_images_are_served(client):
    served = [n for n in range(120) if client.get(f"image/{n}", "side=16").status_code == 200]
    names = [client.call("case", position=n)["tile"]["image"] for n in served[:: len(served) - 1]]
    assert len(served) == 72
    assert all(name.startswith("train/") for name in names)
    huge = client.get(f"image/{served[0]}", "side=99999&region=-5&region=x")
    assert Image.open(io.BytesIO(huge.content)).size == (1200, 1200)
    for path in ("static/..%2Fapp.py", "static/%2Fetc%2Fhostname", "image/..%2F0", "image/-1"):
        assert client.get(path).status_code == 404
    test_image = next(n for n in range(81) if n not in served)
    assert "no training" in client.refusal("answer", test_image, concept="shoelaces", present=True)


@pytest.mark.parametrize(
    ("do", "action", "message"),
    [
        ("add", {"concept": "Shoelaces"}, "already"),
        ("add", {"concept": " "}, "empty"),
        ("add", {"concept": "x" * 301}, "300"),
        ("add", {"concept": "x", "examples": [["/etc/hostname", [0, 0, 1, 1]]]}, "by its position"),
        ("rename", {"concept": "shoelaces", "name": "A waistband"}, "twice"),
        ("remove", {"concept": "a tail"}, "no longer"),
        ("forbid", {"concept": "shoelaces", "label": "hat"}, "no class"),
        ("cut", {"concept": "shoelaces", "cut": "inf"}, "finite"),
        ("undo", {"action": 0}, "already undone"),
        ("saved", {"upto": 0}, "Only the server"),
        ("explode", {}, "explode"),
    ],
)
def test_a_bad_action_is_refused_and_leaves_no_trace(do, action, message, client, out):
    assert message in client.refusal(do, **action)
    assert client.call("state")["actions"] == 0
    assert (out / "review.jsonl").read_text().count("\n") == 1


def test_the_matrix_adds_up_and_opens_onto_its_images(client):
    found, state = client.call("mistakes"), client.call("state")
    right = sum(row[at] for at, row in enumerate(found["matrix"]))
    assert sum(map(sum, found["matrix"])) == found["images"] == 72
    assert state["accuracy"] == {"right": right, "images": 72, "before": None}
    for label, row in zip(found["classes"], found["matrix"], strict=True):
        for prediction, count in zip(found["classes"], row, strict=True):
            cell = client.call("cases", label=label, prediction=prediction)
            assert cell["total"] == count
            for case in cell["items"][:2]:
                why = client.call("case", position=case["tile"]["position"])
                assert (why["tile"]["label"], why["heldOut"]) == (label, prediction)
                assert why["prediction"] == case["prediction"]
                assert why["prediction"] == prediction or not why["tile"]["validation"]


def test_the_matrix_of_training_images_has_the_models_own_predictions(client):
    found = client.call("mistakes", training=True)
    assert sum(map(sum, found["matrix"])) == found["images"] == 50
    cell = client.call("cases", label="trouser", prediction="trouser", training=True)
    assert {(one["prediction"], one["tile"]["validation"]) for one in cell["items"]} == {
        ("trouser", False)
    }


@pytest.mark.parametrize("body", [[], {"page": -1}, {"session": 1}, {"unknown": 1}])
def test_a_bad_request_is_refused(body, client):
    assert client.post("answers", json=body).status_code == 400


def test_a_dropped_image_is_explained_as_by_the_command(client, base):
    file = base / "images/test/sneaker/01.png"
    (expected,) = ccr_ray.explain(base / "model", [file]).images
    why = client.post("explain", data=file.read_bytes()).json()
    assert why["prediction"] == expected.prediction
    assert why["probability"] == pytest.approx(expected.probability, abs=1e-3)
    assert "not an image" in client.post("explain", data=b"<svg/>").json()["error"]


def test_doubtful_concepts_are_marked(quick, tmp_path):
    with serving(*quick, tmp_path) as client:

        def marks(key):
            return [doubt["mark"] for doubt in client.call("concept", key=key)["doubts"]]

        assert "restates the class" in marks("a sneaker")
        key = client.call("questions")["concept"]
        assert "often wrong" not in marks(key)
        for tile in client.call("concept", key=key)["tiles"][:3]:
            client.act("answer", tile["position"], concept=key, present=False)
        assert "often wrong" in marks(key)
        cards = client.call("rules", doubtful=True)["items"]
        assert key in [concept["key"] for card in cards for concept in card["concepts"]]


def test_a_cut_changes_the_count_and_the_counts_by_class_alike(quick, tmp_path):
    with serving(*quick, tmp_path) as client:
        ladder = client.call("concept", key="shoelaces")["ladder"]
        for above in (3, 30):
            client.act("cut", concept="shoelaces", cut=(ladder[above - 1] + ladder[above]) / 2)
            found = client.call("concept", key="shoelaces")
            assert found["listed"] == sum(count for _, count, _ in found["classes"]) == above


def test_an_undone_rule_change_does_not_return_with_the_next(quick, tmp_path):
    with serving(*quick, tmp_path) as client:

        def rule():
            return dict(client.call("concept", key="shoelaces")["rules"])["trouser"]

        def put(key):
            given = {"label": "trouser", "concepts": [], "put": key, "replaced": chosen[0]}
            return client.act("rule", **given)["taken"][0]

        chosen = rule()
        first, second, *_ = (phrase for phrase in PHRASES if phrase not in chosen)
        place = put(first)
        client.call("retrain")
        client.settled()
        client.act("undo", action=place)
        put(second)
        assert rule() == [*chosen[1:], second]


def test_a_spot_check_covers_both_models_and_then_says_that_it_is_done(quick, tmp_path):
    """Every reason is true but those of one concept, which is then removed."""
    with serving(*quick, tmp_path) as client:
        original = ccr_ray.explain(quick[0], data=quick[1], split="val", rows=range(22))
        reasons = [part.name for why in original.images for part in why.reasons]
        false = max(sorted(reasons), key=reasons.count)
        client.act("remove", concept=false)
        client.call("retrain")
        client.settled()
        while tiles := client.call("questions", check=True)["tiles"]:
            for tile in tiles:
                key = tile["concept"]
                client.act("answer", tile["position"], concept=key, present=key != false)
        before, after, verdict = client.call("result")["truth"]
        assert f"{len(reasons) - reasons.count(false)} of {len(reasons)} checked" in before
        assert "(100%;" in after
        assert "helped" in verdict


def test_the_saved_command_rebuilds_the_saved_model(base, tmp_path, monkeypatch):
    before = {file: file.read_bytes() for file in (base / "model").iterdir()}
    out = tmp_path / "it's out"
    with serving(base / "model", base / "store", out) as client:
        for check in (False, False, True):
            for tile, said in zip(
                client.call("questions", check=check)["tiles"], [1, 0, None] * 3, strict=False
            ):
                present = None if said is None else bool(said)
                client.act("answer", tile["position"], concept=tile["concept"], present=present)
        tiles = client.call("browse", label="trouser")["items"]
        boxes = [{"position": t["position"], "box": [0.3, 0, 0.7, 0.4]} for t in tiles[:2]]
        assert client.call("preview", boxes=boxes)["tiles"][0]["label"] == "trouser"
        client.act("add", boxes=boxes, concept="-the top, of it")
        client.act("add", concept="a zip")
        client.act("answer", tiles[0]["position"], concept="a zip", present=False)
        client.call("retrain")
        assert client.settled()["untrained"] == 0
        client.act("remove", concept="a sports shoe")
        client.act("rename", concept="a zip", name="a sports shoe")
        client.act("rename", concept=HOSTILE_PHRASE, name=f"{HOSTILE_PHRASE} = 1")
        client.act("cut", concept="a zip", cut=client.call("concept", key="a zip")["ladder"][9])
        client.act("rule", label=HOSTILE_CLASS, concepts=["a flap, with a clasp", HOSTILE_PHRASE])
        client.act("forbid", label="sneaker", concept="a sneaker")
        undone = client.act("remove", concept="two long legs")["taken"][0]
        client.act("undo", action=undone)
        client.call("retrain", save=True)
        state = client.settled()
        assert (state["failure"], state["saved"]) == (None, True)
        assert client.call("rules")["items"]
        assert "a rule that you set was chosen with" in client.call("result")["accuracy"][2]
    assert before == {file: file.read_bytes() for file in (base / "model").iterdir()}

    # The shell runs the script. Its `ccr` prints the arguments, which are then run in this process.
    (tmp_path / "ccr").write_text('#!/bin/sh\nprintf "%s\\0" "$@"')
    (tmp_path / "ccr").chmod(0o755)
    printed = subprocess.check_output([out / "rebuild.sh"], env={"PATH": tmp_path}, text=True)
    monkeypatch.chdir("/")
    rebuilt = shutil.copytree(base / "model", Path(f"{out}-rebuilt"))  # as if it had run before
    ran = CliRunner().invoke(app, printed.split("\0")[:-1], catch_exceptions=False)
    assert "held-out images are now predicted correctly" in ran.stdout
    for name in ("weights.safetensors", "config.json"):
        assert (rebuilt / name).read_bytes() == (out / name).read_bytes()
    model = ccr_ray.load_model(out)
    assert {"two long legs", "-the top, of it", "a sports shoe"} <= set(model.concepts)
    assert (out / "report.html").is_file()


def test_a_restart_goes_on_from_the_journal(quick, tmp_path):
    given = (*quick, tmp_path / "out")
    with serving(*given) as client:
        with pytest.raises(InputError, match="Another command"):
            ccr_ray.review(given[0], data=given[1], out=given[2])
        with pytest.raises(InputError, match="Cannot listen"):
            ccr_ray.review(
                given[0], data=given[1], out=tmp_path, port=int(client.root.split(":")[2])
            )
        client.act("remove", concept="shoelaces")
        client.call("retrain")
        first = client.settled()
    journal = tmp_path / "out/review.jsonl"
    journal.write_bytes(journal.read_bytes() + b'{"do": "remove", "conc')  # a write cut short
    with serving(*given) as client:
        assert client.settled() == first
        client.act("remove", concept="a waistband")
    assert journal.read_text().splitlines()[-1] == '{"do": "remove", "concept": "a waistband"}'

    other = ccr_ray.edit(given[0], data=given[1], out=tmp_path / "other", rename=["shoelaces=x"])
    with pytest.raises(InputError, match="review of another model"):
        ccr_ray.review(other.model, data=given[1], out=given[2])
    with pytest.raises(InputError, match="already holds"):
        ccr_ray.review(given[0], data=given[1], out=other.model)
    journal.write_text(journal.read_text().replace('"remove"', '"remov', 1))
    with pytest.raises(InputError, match="line 2, is damaged"):
        ccr_ray.review(given[0], data=given[1], out=given[2])


@pytest.mark.parametrize(
    "model", ["da6bba0/model", pytest.param("da6bba0/rules", marks=pytest.mark.slow), "new rules"]
)
def test_released_models_and_data_without_images_work_with_less(model, tmp_path):
    folder = Path(__file__).parents[1] / "releases" / model
    data = folder.with_name("data.npz")
    if model == "new rules":
        (data, concepts), folder = planted.write(tmp_path), tmp_path / "model"
        ccr_ray.train(data, concepts=concepts, out=folder, recipe="rules", settings={"epochs": 2})
    with serving(folder, data, tmp_path / "out") as client:
        key = client.call("rules")["items"][0]["concepts"][0]["key"]
        assert client.call("concept", key=key)["listed"] > 0
        tile = client.call("questions")["tiles"][0]
        assert client.get(f"image/{tile['position']}").status_code == 404
        assert "--encoder" in client.post("preview", json={"phrase": "a tail"}).json()["error"]
        client.act("answer", tile["position"], concept=tile["concept"], present=True)
        client.act("remove", concept=key)
        client.call("retrain", save=True)
        assert client.settled()["saved"]
        assert client.call("case", position=tile["position"])["prediction"]
    assert key not in ccr_ray.load_model(tmp_path / "out").concepts


@pytest.mark.parametrize("recipe", ["rules", "default"])
def test_pooled_models_try_phrases_and_examples(recipe, base, tmp_path):
    settings = {"epochs": 1} | ({"trainer": "plain"} if recipe == "default" else {})
    given = {"concepts": base / "concepts.txt", "recipe": recipe, "settings": settings}
    model = ccr_ray.train(base / "store", out=tmp_path / "model", **given).model
    with serving(without_folds(model, model), base / "store", tmp_path / "out") as client:
        assert client.call("preview", phrase="trousers")["tiles"][0]["label"] == "trouser"
        tiles = client.call("browse", label="sneaker")["items"]
        boxes = [{"position": tile["position"], "box": [0, 0, 1, 1]} for tile in tiles[:3]]
        client.act("add", boxes=boxes, concept="a shoe")
        assert client.call("concept", key="a shoe")["tiles"][0]["label"] == "sneaker"
