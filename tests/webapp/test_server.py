"""The review server, over real HTTP: its guards, its journal, and what it saves."""

import io
import shlex
import socket
from pathlib import Path

import pytest
from flask import Flask
from PIL import Image
from typer.testing import CliRunner

import ccr_ray
from ccr_ray import InputError
from ccr_ray.cli import app
from ccr_ray.webapp.server import guard
from tests import planted
from tests.wardrobe import HOSTILE_CLASS, HOSTILE_PHRASE, wardrobe
from tests.webapp.pages import serving


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return wardrobe(tmp_path_factory.getbasetemp())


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
    for path in ("", "static/start.js", "static/shared.css", "picture/0", "api/state", "missing"):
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


def test_on_a_network_addresses_pass_but_strange_names_do_not():
    guarded = Flask(__name__)
    guarded.get("/")(lambda: "in")
    guard(guarded, "secret", "0.0.0.0", loopback=False)
    for host, status in (("192.0.2.1:80", 200), (socket.gethostname(), 200), ("x.example", 403)):
        assert (
            guarded.test_client().get("/?token=secret", headers={"Host": host}).status_code
            == status
        )


def test_only_training_and_validation_pictures_are_served(client):
    served = [n for n in range(120) if client.get(f"picture/{n}", "side=16").status_code == 200]
    names = [client.call("case", position=n)["tile"]["image"] for n in served[:: len(served) - 1]]
    assert len(served) == 72
    assert all(name.startswith("train/") for name in names)
    huge = client.get(f"picture/{served[0]}", "side=99999&outline=-5&outline=x")
    assert Image.open(io.BytesIO(huge.content)).size == (1200, 1200)
    for path in ("static/..%2Fapp.py", "static/%2Fetc%2Fhostname", "picture/..%2F0", "picture/-1"):
        assert client.get(path).status_code == 404
    test_picture = next(n for n in range(81) if n not in served)
    assert "no training" in client.refusal(
        "answer", test_picture, concept="shoelaces", present=True
    )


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
    assert client.call("state")["last"] is None
    assert (out / "review.jsonl").read_text().count("\n") == 1


def test_the_matrix_adds_up_and_opens_onto_its_pictures(client):
    found, state = client.call("mistakes"), client.call("state")
    right = sum(row[at] for at, row in enumerate(found["matrix"]))
    assert sum(map(sum, found["matrix"])) == found["images"] == 72
    assert right / 72 == pytest.approx(state["accuracy"]["value"])
    for label, row in zip(found["classes"], found["matrix"], strict=True):
        for prediction, count in zip(found["classes"], row, strict=True):
            cell = client.call("cases", label=label, prediction=prediction)
            assert cell["total"] == count
            for case in cell["cases"][:2]:
                why = client.call("case", position=case["tile"]["position"])
                assert (why["tile"]["label"], why["prediction"]) == (label, prediction)
                assert why["byFold"] != why["tile"]["kept_aside"]


def test_a_dropped_picture_is_explained_as_by_the_command(client, base):
    file = base / "images/test/sneaker/01.png"
    (expected,) = ccr_ray.explain(base / "model", [file]).images
    why = client.post("explain", data=file.read_bytes()).json()
    assert why["prediction"] == expected.prediction
    assert why["probability"] == pytest.approx(expected.probability, abs=1e-3)
    assert "not an image" in client.post("explain", data=b"<svg/>").json()["error"]


def test_doubtful_concepts_are_marked(base, tmp_path):
    with serving(base / "model", base / "store", tmp_path) as client:

        def marks(key):
            return [mark for mark, _ in client.call("concept", concept=key)["doubts"]]

        assert "class name" in marks("a sneaker")
        key = client.call("questions")["concept"]
        assert "often wrong" not in marks(key)
        for tile in client.call("concept", concept=key)["tiles"][:3]:
            client.act("answer", tile["position"], concept=key, present=False)
        assert "often wrong" in marks(key)
        cards = client.call("rules", flag=True)["cards"]
        assert key in [concept["key"] for card in cards for concept in card["concepts"]]


def test_the_saved_command_rebuilds_the_saved_model(base, tmp_path, monkeypatch):
    before = {file: file.read_bytes() for file in (base / "model").iterdir()}
    out = tmp_path / "it's out"
    with serving(base / "model", base / "store", out) as client:
        for check in (False, False, True):
            for tile, said in zip(
                client.call("questions", flag=check)["tiles"], [1, 0, None] * 3, strict=False
            ):
                present = None if said is None else bool(said)
                client.act("answer", tile["position"], concept=tile["concept"], present=present)
        tiles = client.call("browse", label="trouser")["tiles"]
        boxes = [{"position": t["position"], "box": [0.3, 0, 0.7, 0.4]} for t in tiles[:2]]
        assert client.call("try", boxes=boxes)["tiles"][0]["label"] == "trouser"
        client.act("add", boxes=boxes, concept="-the top, of it")
        client.act("add", concept="a zip")
        client.act("answer", tiles[0]["position"], concept="a zip", present=False)
        client.call("retrain")
        assert client.settled()["untrained"] == 0
        client.act("remove", concept="a sports shoe")
        client.act("rename", concept="a zip", name="a sports shoe")
        client.act("rename", concept=HOSTILE_PHRASE, name=f"{HOSTILE_PHRASE} = 1")
        client.act("cut", concept="a zip", cut=client.call("concept", concept="a zip")["ladder"][9])
        client.act("rule", label=HOSTILE_CLASS, concepts=["a flap, with a clasp", HOSTILE_PHRASE])
        client.act("forbid", label="sneaker", concept="a sneaker")
        undone = client.act("remove", concept="two long legs")["last"][0]
        client.act("undo", action=undone)
        client.call("retrain", flag=True)
        state = client.settled()
        assert (state["failure"], state["saved"]) == (None, True)
        assert client.call("rules")["cards"]
    assert before == {file: file.read_bytes() for file in (base / "model").iterdir()}

    words = [word for word in shlex.split((out / "rebuild.sh").read_text()) if word != "\n"]
    monkeypatch.chdir("/")
    ran = CliRunner().invoke(app, words[1:], catch_exceptions=False)
    assert "95% interval" in ran.stdout
    rebuilt = Path(f"{out}-rebuilt")
    for name in ("weights.safetensors", "config.json"):
        assert (rebuilt / name).read_bytes() == (out / name).read_bytes()
    model = ccr_ray.load_model(out)
    assert {"two long legs", "-the top, of it", "a sports shoe"} <= set(model.concepts)
    assert (out / "report.html").is_file()


def test_a_restart_goes_on_from_the_journal(base, tmp_path):
    given = (base / "model", base / "store", tmp_path / "out")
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
def test_released_models_and_data_without_pictures_work_with_less(model, tmp_path):
    folder = Path(__file__).parents[1] / "releases" / model
    data = folder.with_name("data.npz")
    if model == "new rules":
        (data, concepts), folder = planted.write(tmp_path), tmp_path / "model"
        ccr_ray.train(data, concepts=concepts, out=folder, recipe="rules", settings={"epochs": 2})
    with serving(folder, data, tmp_path / "out") as client:
        key = client.call("rules")["cards"][0]["concepts"][0]["key"]
        assert client.call("concept", concept=key)["listed"] > 0
        tile = client.call("questions")["tiles"][0]
        assert client.get(f"picture/{tile['position']}").status_code == 404
        assert "--encoder" in client.post("try", json={"phrase": "a tail"}).json()["error"]
        client.act("answer", tile["position"], concept=tile["concept"], present=True)
        client.act("remove", concept=key)
        client.call("retrain", flag=True)
        assert client.settled()["saved"]
        assert client.call("case", position=tile["position"])["prediction"]
    assert key not in ccr_ray.load_model(tmp_path / "out").concepts


@pytest.mark.parametrize("recipe", ["rules", "default"])
def test_pooled_models_try_phrases_and_examples(recipe, base, tmp_path):
    given = {"concepts": base / "concepts.txt", "recipe": recipe, "settings": {"epochs": 1}}
    model = ccr_ray.train(base / "store", out=tmp_path / "model", **given).model
    with serving(model, base / "store", tmp_path / "out") as client:
        assert client.call("try", phrase="trousers")["tiles"][0]["label"] == "trouser"
        tiles = client.call("browse", label="sneaker")["tiles"]
        boxes = [{"position": tile["position"], "box": [0, 0, 1, 1]} for tile in tiles[:3]]
        client.act("add", boxes=boxes, concept="a shoe")
        assert client.call("concept", concept="a shoe")["tiles"][0]["label"] == "sneaker"
