import csv
import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import ccr_ray
from ccr_ray import DataOptions, InputError
from ccr_ray.cli.suggest import suggest as command
from ccr_ray.data.concepts import read_concepts
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.inputs import loading
from ccr_ray.inputs.candidates import background_for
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


def test_the_first_line_says_which_recipe_and_why(inputs, tmp_path, caplog):
    with caplog.at_level("INFO", "ccr_ray"):
        suggest(inputs[0], out=tmp_path / "list.txt", vocabulary=inputs[1])
    assert caplog.messages[0] == "Recipe: rules (the default for these inputs)."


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

    settings = {"epochs": 3, "length": 2, "min_batches": 12, "trainer": "plain", "radius": 0}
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
    offered, data = {f"feature {n}" for n in range(12)}, tmp_path / "data.npz"
    encoder, y = load_encoder(tiny_clip), np.arange(60) % 2
    shown = encoder.encode_texts(["feature 3", "feature 8"]) - background_for(encoder).mean(0)
    x = synthetic.unit(shown)[y] + 0.02 * np.random.default_rng(0).normal(size=(60, 16))
    np.savez(data, train_x=x, train_y=y, classes=["class 0", "class 1"])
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


def test_a_training_records_its_choice_and_never_reads_a_list_that_it_was_not_given(
    tmp_path, tiny_clip, caplog, monkeypatch
):
    monkeypatch.setattr(loading, "vocabulary", lambda: vocabulary()[:200])
    data, _ = synthetic.write(tmp_path, classes=3, dim=16)
    given = {"options": DataOptions(encoder=tiny_clip), "settings": {"epochs": 1, "min_batches": 2}}
    model = ccr_ray.load_model(ccr_ray.train(data, out=tmp_path / "a", **given).model)
    assert set(read_concepts(tmp_path / "a/concepts.txt").names) == set(model.concepts)
    assert set(model.concepts) <= set(vocabulary())

    (tmp_path / "b").mkdir()
    (tmp_path / "b/concepts.txt").write_text("my own phrase\n")
    again = ccr_ray.load_model(ccr_ray.train(data, out=tmp_path / "b", **given).model)
    assert again.concepts == model.concepts
    assert (tmp_path / "b/concepts.txt").read_text() == "my own phrase\n"
    assert "It was not used" in caplog.text
