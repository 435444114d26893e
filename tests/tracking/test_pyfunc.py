"""The logged model, in this process. test_serving.py runs it where ccr-ray is not installed."""

import base64
import dataclasses
import io
import sys
from pathlib import Path

import mlflow.pyfunc
import pandas
import pytest
from mlflow.exceptions import MlflowException

import ccr_ray
from ccr_ray.core.errors import CCRError
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.method.saved import save_model
from ccr_ray.tracking.client import experiment_id, open_client
from ccr_ray.tracking.pyfunc import export_model, register
from ccr_ray.tracking.responder import Responder
from tests.image_models import embedded, fitted, make_images
from tests.tiny_transformers import write_tiny_model


@pytest.fixture(scope="module")
def encoder(tiny_clip):
    return load_encoder(tiny_clip)


@pytest.fixture(scope="module")
def model(encoder, request):
    return fitted(encoder, getattr(request, "param", "grounded"))


pooled_and_regions = pytest.mark.parametrize("model", ["default", "grounded"], indirect=True)


@pytest.fixture(scope="module")
def logged(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logged")
    save_model(model, folder / "saved")
    export_model(folder / "saved", folder / "model")
    return folder / "model"


@pytest.fixture
def served(logged, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return mlflow.pyfunc.load_model(str(logged)).predict


def png(image):
    file = io.BytesIO()
    image.save(file, "png")
    return file.getvalue()


@pooled_and_regions
def test_every_form_of_request_gets_the_models_own_answer(served, model, encoder):
    shown = make_images(6, seed=1)
    x, texts = embedded(encoder, model, shown), [base64.b64encode(png(p)).decode() for p in shown]
    logits, chosen = model.logits(x).max(dim=1)
    assert len(set(chosen.tolist())) > 1
    records = [{"embedding": row.tolist()} for row in x]
    for request in (
        x,
        records,
        shown,
        [*map(png, shown)],
        texts,
        pandas.DataFrame({"image": texts}),
    ):
        answers = served(request)
        assert [a["prediction"] for a in answers] == [model.classes[c] for c in chosen]
        assert [a["logit"] for a in answers] == pytest.approx(logits.tolist(), abs=1e-4)
        totals = [sum(c["contribution"] for c in a["concepts"]) + a["bias"] for a in answers]
        assert totals == pytest.approx(logits.tolist(), abs=1e-4)
    assert served([]) == []


def test_the_signature_names_every_output(served, logged):
    outputs = mlflow.models.Model.load(logged).signature.outputs
    for abstain_below in 0.0, 1.0:
        responses = served(make_images(3, seed=1), {"abstain_below": abstain_below})
        assert {*responses[0], "notice"} == set(outputs.input_names())
        mlflow.models.validate_schema(pandas.DataFrame(responses), outputs)
    assert responses[0]["prediction"] is None


@pooled_and_regions
def test_each_concept_has_its_source_and_presence(served, model, encoder):
    shown = make_images(3, seed=1)
    listed = [(row, c) for row, answer in enumerate(served(shown)) for c in answer["concepts"]]
    assert listed
    for row, concept in listed:
        assert concept["source"] == model.source(concept["name"])
        if model.params.rule_size:
            presence = model.presence(embedded(encoder, model, shown))
            expected = presence[row, model.concepts.index(concept["name"])].item()
            assert concept["presence"] == pytest.approx(expected, abs=1e-3)
        else:
            assert concept["presence"] is None


def test_images_are_embedded_in_the_models_precision(tmp_path):
    encoder = load_encoder(
        write_tiny_model(tmp_path, "siglip")
    )  # `tiny_clip` has nothing to round.
    if not encoder.image_tower.has_int8:
        pytest.skip("needs a CPU with AVX2")
    rounding, shown = encoder.in_precision("int8"), make_images(6, seed=1)
    model = fitted(rounding, "default")
    own, other = (
        model.logits(e.encode_images(shown)).amax(1).tolist() for e in (rounding, encoder)
    )
    logits = [answer["logit"] for answer in Responder(model).answer(shown)]
    assert logits == pytest.approx(own, abs=1e-5)
    assert logits != pytest.approx(other, abs=1e-5)


def test_a_model_is_registered_only_if_the_logged_one_answers_as_it_does(logged, model):
    client = open_client()
    run = client.create_run(experiment_id(client)).info.run_id
    client.log_artifacts(run, str(logged), "model")
    with pytest.raises(CCRError, match="not the chosen one"):
        register(client, run, "squares", dataclasses.replace(model, bias=model.bias + 0.01))
    assert [register(client, run, "squares", model) for _ in range(2)] == [1, 1]


def test_it_abstains_below_the_probability_that_is_asked_for(served):
    shown = make_images(9, seed=2)
    answers = served(shown)
    assert answers[0].keys() >= {"unfamiliar", "novelty", "bias_decides"}
    middle = sorted(answer["probability"] for answer in answers)[4]
    expected = [a["prediction"] if a["probability"] >= middle else None for a in answers]
    assert [a["prediction"] for a in served(shown, {"abstain_below": middle})] == expected
    assert None in expected


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ([__file__], "Cannot read image 0"),
        ([[1.0, 2.0]], "This model takes"),
        ({"file": "x"}, "the keys"),
    ],
    ids=["path", "width", "key"],
)
def test_a_bad_request_is_the_clients_fault(served, request_, cause):
    with pytest.raises(MlflowException, match=cause) as refusal:
        served(request_)
    assert refusal.value.get_http_status_code() == 400


def test_it_carries_every_file_of_the_package_unchanged(logged):
    def contents(package):
        files = (f for f in package.rglob("*") if f.is_file() and "__pycache__" not in f.parts)
        return {file.relative_to(package): file.read_bytes() for file in files}

    assert contents(logged / "code/ccr_ray") == contents(Path(ccr_ray.__file__).parent)


def test_it_requires_no_library_that_only_training_needs(logged):
    pinned = {line.partition("==")[0] for line in (logged / "requirements.txt").read_text().split()}
    assert pinned >= {"mlflow", "torch", "open_clip_torch", "safetensors", "pillow"}
    assert not pinned & {"ray", "optuna", "numba", "ccr-ray"}
