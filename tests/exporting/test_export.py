"""The ONNX file against the model's own explanations."""

import dataclasses
import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import ccr_ray
from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.problem import EncoderId
from ccr_ray.data.decoding import decode_image
from ccr_ray.embedding.blanks import with_blanks
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.exporting import onnx_file
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.method.saved import save_model
from tests.deployed import docs_program
from tests.image_models import embedded, fitted, make_images
from tests.journeys.commands import ROOT
from tests.tiny_transformers import write_tiny_model

SHOWN = [*make_images(6, seed=1), Image.new("RGB", (50, 50), "white")]


@pytest.fixture(scope="module")
def encoders(tiny_clip, tmp_path_factory):
    def load(kind):
        if kind in ("clip", "siglip"):
            return load_encoder(write_tiny_model(tmp_path_factory.mktemp(kind), kind))
        return load_encoder(tiny_clip if kind == "open_clip" else kind)

    return load


@pytest.fixture(scope="module")
def saved(encoders, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    save_model(fitted(encoders("open_clip"), "default"), folder)
    return folder


def exported(model, folder, **options):
    save_model(model, folder / "model")
    return ccr_ray.export(folder / "model", out=folder / "model.onnx", **options)


def outputs(file, encoder, shown):
    session = onnxruntime.InferenceSession(file)
    values = session.run(None, {"pixels": np.stack([*map(encoder.preprocessing.pixels, shown)])})
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    return dict(zip((output.name for output in session.get_outputs()), values, strict=True)), about


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "recipe"),
    [
        ("siglip", "grounded"),
        slow("clip", "paper"),
        slow("lite", "rules"),
    ],
)
def test_it_gives_the_models_explanations(encoders, kind, recipe, tmp_path):
    encoder = encoders(kind)
    model = fitted(encoder, recipe)
    found, about = outputs(exported(model, tmp_path).out, encoder, SHOWN)
    x, model = embedded(encoder, model, SHOWN), with_blanks(model, "any", lambda: encoder)
    own = explain_embeddings(model, x, [""] * len(x))

    assert [*found] == [
        "probabilities",
        "contributions",
        "novelty",
        *["maps"] * model.takes_regions,
    ]
    labels = [about["classes"][number] for number in found["probabilities"].argmax(1)]
    assert labels == [e.prediction for e in own]
    assert len(set(labels)) > 1
    # The model's embeddings are rounded to float16, as in a store.
    assert found["probabilities"].max(1) == pytest.approx([e.probability for e in own], abs=0.01)
    assert found["novelty"] == pytest.approx([e.novelty for e in own], abs=0.01)
    assert found["novelty"][-1] > max(1, about["novelty_limit"])
    for row, explanation in zip(found["contributions"], own, strict=True):
        listed = {about["concepts"][at]: row[at] for at in row.nonzero()[0]}
        parts = {c.name: c.contribution for c in explanation.concepts if c.contribution}
        assert listed == pytest.approx(parts, abs=0.02)
    if model.takes_regions:
        rows, columns, scores = model.grid.rows, model.grid.columns, model.region_scores(x)
        assert found["maps"].shape == (len(SHOWN), len(model.concepts), rows, columns)
        assert found["maps"][:, :, 1, 2] == pytest.approx(scores[:, columns + 2].numpy(), abs=0.02)
    assert about["image_size"] == [encoder.preprocessing.width, encoder.preprocessing.height]
    assert about["resize"]["mode"] == ("squash" if kind == "siglip" else "crop")
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.slow
def test_a_model_of_int8_images_gets_int8_and_one_prediction_in_any_batch(encoders, tmp_path):
    encoder = encoders("siglip").in_precision("int8")
    if encoder.id.precision != "int8":
        pytest.skip("needs a CPU with AVX2")
    model = fitted(encoder, "grounded")
    result = exported(model, tmp_path)
    assert result.precision == "int8"
    assert "MatMulInteger" in {node.op_type for node in onnx.load(result.out).graph.node}
    together = outputs(result.out, encoder, SHOWN)[0]["probabilities"]
    alone = outputs(result.out, encoder, SHOWN[2:3])[0]["probabilities"]
    assert alone[0] == pytest.approx(together[2], abs=1e-5)
    own = model.probabilities(model.logits(embedded(encoder, model, SHOWN)))
    assert together == pytest.approx(own.numpy(), abs=0.02)


@pytest.mark.slow
def test_a_bfloat16_model_with_an_erasure_and_no_novelty_or_encoder(
    encoders, tiny_clip, tmp_path, caplog
):
    encoder = encoders("open_clip")
    model = fitted(encoder, "default")
    direction = model.concept_vectors[:1]
    model = dataclasses.replace(
        model,
        **dict.fromkeys(("training_mean", "class_directions", "damped_axes", "novelty_limit")),
        **dict.fromkeys(("erased_readers", "erased_patterns"), direction),
        erased=["a stain"],
        encoder=EncoderId(precision="bfloat16"),
    )
    found, about = outputs(exported(model, tmp_path, encoder=tiny_clip).out, encoder, SHOWN)
    own = model.probabilities(model.logits(encoder.encode_images(SHOWN)))
    assert found["probabilities"] == pytest.approx(own.numpy(), abs=0.01)
    assert np.isnan(found["novelty"]).all()
    assert about["novelty_limit"] is None
    assert "embedded in bfloat16, and this file computes in float32" in caplog.text


class _OtherWhenTraced(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.network(x.flip(1) if torch.onnx.is_in_onnx_export() else x)


@pytest.mark.slow
def test_it_refuses_an_encoder_that_traces_wrongly(encoders):
    encoder = encoders("open_clip")
    model = fitted(encoder, "default")
    encoder.image_tower.network = _OtherWhenTraced(encoder.image_tower.network)
    with pytest.raises(CCRError, match="cosine of only"):
        onnx_file.onnx_file(model, encoder, "float32")


@pytest.mark.slow
def test_it_refuses_a_model_that_traces_wrongly(saved, tmp_path, monkeypatch):
    head = ccr_ray.Model.head
    monkeypatch.setattr(
        ccr_ray.Model,
        "head",
        lambda self, codes: head(self, codes * (1.1 if torch.onnx.is_in_onnx_export() else 1)),
    )
    with pytest.raises(CCRError, match="`probabilities` differ"):
        ccr_ray.export(saved, out=tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


def test_bad_requests_are_refused_before_any_tracing(saved, tmp_path, monkeypatch):
    (tmp_path / "old.onnx").write_text("mine")
    for cause, options in {
        "exists": {"out": tmp_path / "old.onnx"},
        "must end in .onnx": {"out": tmp_path / "model.bin"},
        "no --precision 'bfloat16'": {"out": tmp_path / "new.onnx", "precision": "bfloat16"},
    }.items():
        with pytest.raises(InputError, match=cause):
            ccr_ray.export(saved, **options)
    monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 1000)
    with pytest.raises(InputError, match="--precision int8"):
        ccr_ray.export(saved, out=tmp_path / "new.onnx")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("old.onnx", "mine")]


def test_the_docs_program_reads_each_kind_of_image_as_ccr_does_or_refuses_it(tmp_path):
    program = {}
    exec(docs_program().partition("\noptions =")[0], program)
    rng = np.random.default_rng(0)
    colour = Image.fromarray(rng.integers(0, 256, (9, 7, 4), np.uint8))
    grey = rng.integers(0, 2**16, (9, 7), np.uint16)
    turned = Image.Exif()
    turned[0x0112] = 6
    for name, (image, options) in {
        "alpha.png": (colour, {}),
        "grey-alpha.png": (colour.convert("LA"), {}),
        "palette.gif": (colour.convert("RGB").quantize(4), {"transparency": 1}),
        "turned.jpg": (colour.convert("CMYK"), {"exif": turned}),
        "16-bit.png": (Image.fromarray(grey), {"transparency": int(grey[0, 0])}),
        "12-bit.tif": (Image.fromarray(grey >> 4), {}),
    }.items():
        image.save(file := tmp_path / name, **options)
        found = program["read"](file).convert("RGB")
        np.testing.assert_array_equal(found, decode_image(file.read_bytes()), name)
    Image.fromarray(grey.astype(np.float32)).save(tmp_path / "float.tif")
    with pytest.raises(SystemExit, match="Convert it to 8 bits"):
        program["read"](tmp_path / "float.tif")
