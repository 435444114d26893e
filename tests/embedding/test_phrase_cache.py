from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch

from ccr_ray.embedding.encoders import phrase_cache
from ccr_ray.embedding.encoders.load import load_encoder
from tests.tiny_clip import write_tiny_clip

pytestmark = pytest.mark.usefixtures("no_cached_phrases")

PHRASES = [f"{number} stripes" for number in range(40)]


@dataclass
class Watched:
    """A text tower that lists what it is asked for, and is interrupted past `most` phrases."""

    tower: object
    most: int = 1000
    asked: list = field(default_factory=list)

    def too_long(self, phrase):
        return self.tower.too_long(phrase)

    def encode(self, phrases):
        if len(self.asked) >= self.most:
            raise KeyboardInterrupt
        self.asked += phrases
        return self.tower.encode(phrases)


class Constant:
    def too_long(self, phrase):
        return False

    def encode(self, phrases):
        return torch.ones(len(phrases), 16)


@pytest.fixture(scope="module")
def plain(tiny_clip):
    return load_encoder(tiny_clip, "cpu")


@pytest.fixture
def encoder(plain):
    return replace(plain, text_tower=Watched(plain.text_tower))


def test_a_reworded_list_pays_only_for_its_new_lines(encoder):
    first = encoder.encode_texts(["fur", "wings", "fur"])
    second = encoder.encode_texts(["wings", "Fur", "fur"])
    assert encoder.text_tower.asked == ["fur", "wings", "Fur"]
    np.testing.assert_array_equal(second[[2, 0, 2]], first)


def test_a_cached_phrase_that_was_cut_is_warned_of_again(encoder, caplog):
    for _ in range(2):
        encoder.encode_texts(["dog " * 30])
    assert caplog.text.count("cuts the end off 1") == 2


def test_another_encoder_has_its_own_vectors(encoder, tmp_path):
    other = load_encoder(write_tiny_clip(tmp_path, seed=1))
    assert not np.allclose(encoder.encode_texts(["fur"]), other.encode_texts(["fur"]), atol=0.01)


def test_an_interrupted_run_keeps_what_it_embedded(encoder, monkeypatch):
    monkeypatch.setattr(phrase_cache, "_PHRASES_PER_FILE", 16)
    encoder.text_tower.most = 20
    with pytest.raises(KeyboardInterrupt):
        encoder.encode_texts(PHRASES)
    encoder.text_tower.most = 1000
    encoder.encode_texts(PHRASES)
    assert encoder.text_tower.asked == PHRASES


def test_runs_at_the_same_time_all_get_saved(encoder):
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(encoder.encode_texts, [PHRASES[at::4] for at in range(4)]))
    encoder.text_tower.most = 0
    np.testing.assert_array_equal(encoder.encode_texts(PHRASES)[1::4], parts[1])


def test_a_file_damaged_anywhere_is_embedded_again(encoder, ccr_home):
    first = encoder.encode_texts(["fur"])
    (file,) = (ccr_home / "phrases").glob("*/*.npz")
    content = file.read_bytes()
    for at in range(0, len(content), 7):
        for damaged in (content[:at], content[:at] + b"\xff" + content[at + 1 :]):
            for other in file.parent.iterdir():
                other.unlink()
            file.write_bytes(damaged)
            np.testing.assert_array_equal(encoder.encode_texts(["fur"]), first)


def test_a_model_of_lower_case_text_never_sees_a_capital_or_its_cached_vector(encoder):
    stale = encoder.encode_texts(["Fur"])
    encoder.text_tower.tower = Constant()
    found = replace(encoder, lower_case=True).encode_texts(["Fur", "fur"])
    assert encoder.text_tower.asked == ["Fur", "fur"]
    assert found.tolist() == [[0.25] * 16] * 2 != stale.tolist() * 2


def test_a_cache_that_cannot_be_written_only_warns(encoder, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CCR_CACHE", str(tmp_path / "file"))
    assert encoder.encode_texts(["fur"]).shape == (1, 16)
    assert "Cannot cache" in caplog.text
