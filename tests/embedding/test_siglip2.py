"""What only the real weights show."""

import tarfile

import numpy as np
import pytest
import torch
from PIL import Image

from ccr_ray.embedding.encoders import hub
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.encoders.vocabulary import shipped_vectors, vocabulary


def real(name):
    if not hub.cached(f"google/{name}-base-patch16-224", ["model.safetensors"]):
        pytest.skip(f"run `ccr fetch-encoder {name}` first")
    return load_encoder(name, "cpu")


@pytest.fixture(scope="module")
def photographs(test_data):
    with tarfile.open(test_data / "layouts/places365.tar.gz") as tar:
        files = [tar.extractfile(member) for member in tar if member.name.endswith(".jpg")]
        return [Image.open(file).convert("RGB") for file in files[:5]]


@torch.no_grad()
def test_the_shipped_vectors_are_the_encoders_own_for_every_phrase():
    siglip2 = real("siglip2")
    texts = [phrase.lower() for phrase in vocabulary()]
    assert list(shipped_vectors(siglip2.id.fingerprint)) == texts
    sample = texts[::600]
    exact = torch.nn.functional.normalize(siglip2.text_tower.encode(sample)).numpy()
    found = siglip2.encode_texts([text.title() for text in sample])
    assert (found * exact).sum(1).min() > 0.9999


@pytest.mark.slow
@pytest.mark.parametrize("name", ["siglip", "siglip2"])
def test_int8_stays_near_float32_whatever_the_batch_and_the_threads(name, photographs):
    encoder = real(name)
    if not encoder.image_tower.has_int8:
        pytest.skip("needs an x86 CPU with AVX2")
    fast, threads = encoder.in_precision("int8"), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        together = fast.encode_regions(photographs)
        torch.set_num_threads(2)
        alone = fast.encode_regions(photographs[1:2])
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_allclose(alone[0][0], together[0][1], atol=1e-4)
    assert (alone[1][0] != together[1][1]).mean() < 0.01
    pixels = torch.tensor(np.stack([encoder.preprocessing.pixels(one) for one in photographs]))
    with torch.no_grad():
        exact = encoder.image_tower.with_regions(pixels)
    # The regions have the codec's error too, which alone leaves a cosine of 0.994.
    for found, expected, least in zip(together, exact, (0.99, 0.98), strict=True):
        assert (found * expected.numpy()).sum(-1).mean() > least
