import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.encoders.specs import SIGLIP, differ
from tests.embedding.images import random_image
from tests.tiny_transformers import LIMIT, plain_transformers, write_tiny_model

IMAGES = [
    random_image(seed, size) for seed, size in enumerate([(32, 32), (47, 40), (33, 97), (7, 5)])
]
PHRASES = ["fur", "Black/White, 2!", "a phrase that goes on well past the limit", "żółty"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("siglip")
    write_tiny_model(folder, "siglip")
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def assert_matches_transformers(spec, tolerance=1e-5, written=str):
    encoder = load_encoder(spec, "cpu").with_whole_strips(False)
    name = encoder.id.spec.removeprefix("hf:")
    images, texts = plain_transformers(name, IMAGES, [*map(written, PHRASES)])
    exact = encoder.image_tower.encode(np.stack([*map(encoder.preprocessing.pixels, IMAGES)]))
    np.testing.assert_allclose(exact, images, atol=tolerance)
    np.testing.assert_array_equal(encoder.encode_images(IMAGES), exact.astype(np.float16))
    np.testing.assert_allclose(encoder.encode_texts(PHRASES), texts, atol=tolerance)
    assert encoder.dim == images.shape[1]


@pytest.mark.parametrize(
    ("family", "processor"),
    [
        ("siglip", None),
        ("clip", None),
        ("clip", {"size": 37, "crop_size": 32, "resample": 2, "image_std": [0.2, 0.3, 0.4]}),
        ("clip", {"size": {"height": 35, "width": 40}, "crop_size": 32, "do_normalize": False}),
    ],
)
def test_images_and_phrases_match_transformers(tmp_path, family, processor):
    assert_matches_transformers(write_tiny_model(tmp_path, family, processor=processor))


def test_a_tokenizer_that_masks_its_padding_is_followed(folder):
    load_encoder(f"hf:{folder}").encode_texts(PHRASES)  # These must not be taken from the cache.
    file = folder / "tokenizer_config.json"
    names = {"model_input_names": ["input_ids", "attention_mask"]}
    file.write_text(json.dumps(json.loads(file.read_text()) | names))
    assert_matches_transformers(f"hf:{folder}")


@pytest.mark.slow
def test_the_real_siglip2_matches_transformers():
    """It was trained on lower-case text, which its tokenizer leaves to the caller."""
    assert_matches_transformers("siglip2", 1e-4, written=str.lower)


def test_the_limit_on_tokens_is_the_models_own(saved):
    text = load_encoder(f"hf:{saved}").text_tower
    # A mark begins the word, and another ends the phrase.
    assert not text.too_long("a" * (LIMIT - 2))
    assert text.too_long("a" * (LIMIT - 1))


def test_the_fingerprint_follows_the_weights_and_not_their_files(saved, folder, tmp_path):
    def fingerprint(place):
        return load_encoder(f"hf:{place}").id.fingerprint

    first = fingerprint(saved)
    write_tiny_model(tmp_path / "sharded", "siglip", max_shard_size="100KB")
    assert not (tmp_path / "sharded" / "model.safetensors").exists()
    assert fingerprint(folder) == fingerprint(tmp_path / "sharded") == first
    write_tiny_model(folder, "siglip", seed=1)
    assert fingerprint(folder) != first
    (folder / "model.safetensors").unlink()
    torch.save(
        safetensors.torch.load_file(saved / "model.safetensors"), folder / "pytorch_model.bin"
    )
    assert fingerprint(folder) == first


def test_siglip_and_its_repository_are_one_encoder():
    assert not differ(EncoderId("siglip"), EncoderId(SIGLIP, "0" * 32))
    assert differ(EncoderId("siglip"), EncoderId("hf:google/siglip-base-patch16-256"))


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors", "processor_config.json", "spiece.model"]
)
@pytest.mark.parametrize("damage", ["removed", "cut short"])
def test_a_damaged_folder_is_named(folder, name, damage):
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if damage == "cut short":
        (folder / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=str(folder)):
        load_encoder(f"hf:{folder}").encode_texts(["fur"])


@pytest.mark.parametrize(
    ("kind", "message"),
    [("bert", r"of type 'bert'.*'clip' and 'siglip'"), ("siglip2", "SigLIP2-naflex:webli")],
)
def test_another_kind_of_model_is_refused_by_its_type(folder, kind, message):
    (folder / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(InputError, match=message):
        load_encoder(f"hf:{folder}")
