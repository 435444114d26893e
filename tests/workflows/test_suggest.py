import csv
import json

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

import ccr_ray
from ccr_ray import DataOptions, InputError
from ccr_ray.cli.suggest import suggest as command
from ccr_ray.concepts.automatic import concept_list_for
from ccr_ray.concepts.candidates import VOCABULARY
from ccr_ray.data.concepts import read_concepts
from ccr_ray.inputs.loading import load_problem
from ccr_ray.io.storage import Location
from ccr_ray.workflows.suggest import suggest
from tests import synthetic
from tests.concepts import planted
from tests.concepts.chat_server import chat_server, completion


@pytest.fixture
def inputs(tmp_path):
    return planted.write(tmp_path)


def test_the_list_reads_back_under_its_classes_with_reasons_beside_it(inputs, tmp_path):
    data, vocabulary = inputs
    result = suggest(data, out=tmp_path / "new" / "list.txt", vocabulary=vocabulary)
    listed = read_concepts(result.out)
    assert list(listed.names) == result.concepts
    assert listed.warnings == ()
    assert listed.written_for["slime"] == ("snail", "slug")
    with open(tmp_path / "new" / "list-reasons.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == result.candidates == len(planted.AXES) + 1
    assert {row["phrase"] for row in rows if row["kept"] == "True"} == set(result.concepts)


@pytest.mark.parametrize("name", ["# 1", "- x", "1. a", "a: b", "concepts", "two\nlines", "=1+1"])
def test_no_class_name_becomes_a_phrase(tmp_path, name):
    shows = {name: ["soft fur"], "other": ["slime"]}
    data, vocabulary = planted.write(tmp_path, shows=shows)
    result = suggest(data, out=tmp_path / "list.txt", vocabulary=vocabulary)
    assert read_concepts(result.out).names == ("soft fur", "slime")


@pytest.mark.parametrize("taken", ["list.txt", "list-reasons.csv"])
def test_a_file_is_replaced_only_on_request(inputs, tmp_path, taken):
    data, vocabulary = inputs
    (tmp_path / taken).write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        suggest(data, out=tmp_path / "list.txt", vocabulary=vocabulary)
    assert (tmp_path / taken).read_text() == "mine"
    suggest(data, out=tmp_path / "list.txt", vocabulary=vocabulary, overwrite=True)
    assert "slime" in (tmp_path / taken).read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": 0}, "--count must be 1 or more"),
        ({"llm": "http://127.0.0.1:1/v1"}, "together"),
        ({"llm_model": "m"}, "together"),
        ({"out": "list.json"}, r"must end in \.txt"),
        ({"out": "."}, "is a folder"),
        ({"vocabulary": "list.txt", "overwrite": True}, "is the vocabulary"),
        ({"vocabulary": "missing.txt"}, "does not exist"),
        ({}, "--encoder"),
    ],
)
def test_bad_input_is_named(inputs, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        suggest(inputs[0], **{"out": "list.txt"} | arguments)
    assert not (tmp_path / "list.txt").exists()


def test_phrases_for_a_model_resolve_its_confusion(inputs, tmp_path):
    data, vocabulary = inputs

    def ready(file, names):
        np.savez(file, names=names, embeddings=np.array([planted.axis(n) for n in names]))
        return file

    settings = {"epochs": 3, "length": 2, "trainer": "plain", "radius": 0}
    blind = ready(tmp_path / "blind.npz", ["soft fur", "slime", planted.ABSENT[1]])
    model = ccr_ray.train(data, concepts=blind, out=tmp_path / "model", settings=settings).model
    result = suggest(data, out=tmp_path / "more.txt", vocabulary=vocabulary, model=model, count=6)
    assert [pair.classes for pair in result.confusions] == [("snail", "slug")]
    assert result.by_class == {"snail": ["spiral shell"], "slug": ["orange skin"]}
    more = ready(tmp_path / "more.npz", list(read_concepts(result.out).names))
    edited = ccr_ray.edit(model, data=data, out=tmp_path / "edited", add_from=more)
    assert edited.before.accuracy < 0.8 < 0.95 < edited.after.accuracy

    # The better model is offered nothing that it has.
    again = suggest(data, out=tmp_path / "again.txt", vocabulary=vocabulary, model=edited.model)
    assert not set(again.concepts) & set(ccr_ray.load_model(edited.model).concepts)


def test_the_command_sends_a_language_model_only_class_names(tmp_path, tiny_clip):
    data, _ = synthetic.write(tmp_path, classes=2, dim=16)
    offered = {f"feature {n}" for n in range(12)}
    app = typer.Typer()
    app.command()(command)
    with chat_server(lambda _: completion("\n".join(sorted(offered)))) as server:
        flags = ["--out", str(tmp_path / "list.txt"), "--encoder", tiny_clip, "--json"]
        done = CliRunner().invoke(app, [str(data), *flags, "--llm", server.url, "--llm-model", "m"])
    assert done.exit_code == 0, done.output
    result = json.loads(done.stdout)
    assert set() < set(result["concepts"]) <= offered
    assert list(read_concepts(result["out"]).names) == result["concepts"]
    bodies = [json.dumps(request.body) for request in server.requests]
    first, second = (sorted(body for body in bodies if f"class {n}" in body) for n in (0, 1))
    assert [body.replace("class 0", "class 1") for body in first] == second
    assert len(bodies) == 2 * len(first) == 6
    assert str(tmp_path) not in "".join(bodies)


def test_an_automatic_list_keeps_its_edits_until_it_is_overwritten(tmp_path, tiny_clip):
    data, _ = synthetic.write(tmp_path, classes=3, dim=16)
    folder, options = Location.of(tmp_path / "run"), DataOptions(encoder=tiny_clip)
    file = concept_list_for(data, folder, options)
    assert file == folder / "concepts.txt"
    chosen = read_concepts(file).names
    assert set(chosen) <= set(read_concepts(VOCABULARY).names)

    file.write_bytes(file.read_bytes() + b"my own phrase\n")
    assert read_concepts(concept_list_for(data, folder, options)).names[-1] == "my own phrase"
    assert read_concepts(concept_list_for(data, folder, options, overwrite=True)).names == chosen


@pytest.mark.slow
def test_an_automatic_list_leaves_the_images_embedded(tmp_path, tiny_clip, ray_instance):
    rng = np.random.default_rng(0)
    for channel, name in enumerate(["first", "second"]):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for n in range(8):
            pixels = rng.integers(0, 60, (32, 32, 3), np.uint8)
            pixels[..., channel] += 190
            Image.fromarray(pixels).save(tmp_path / "photos" / name / f"{n}.png")
    data, options = tmp_path / "photos", DataOptions(encoder=tiny_clip)
    file = concept_list_for(data, Location.of(tmp_path / "run"), options)
    problem = load_problem(data, file, options, connect=lambda: pytest.fail("embedded again"))
    assert problem.concepts.names == read_concepts(file).names
