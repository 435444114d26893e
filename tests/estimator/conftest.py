import numpy as np
import pytest
from PIL import Image

from ccr_ray.estimator import fitting
from tests import planted


@pytest.fixture(autouse=True)
def one_fold(monkeypatch):
    """Calibrate on one fold instead of four. That is quicker, and changes no prediction."""
    monkeypatch.setattr(fitting, "FEW_IMAGES", 1)


@pytest.fixture(scope="session")
def ready_concepts(tmp_path_factory):
    """The parts of `tests.planted`, as an .npz."""
    return planted.write(tmp_path_factory.mktemp("planted"))[1]


@pytest.fixture
def photos(tmp_path):
    """The files and labels of 30 images: grey noise with a red, green or blue square."""
    rng, files, labels = np.random.default_rng(0), [], []
    for number in range(30):
        pixels = rng.integers(100, 140, (32, 32, 3), np.uint8)
        top, left = rng.integers(0, 5, 2)
        pixels[top : top + 28, left : left + 28] = 255 * np.eye(3)[number % 3]
        labels.append(("red", "green", "blue")[number % 3])
        files.append(tmp_path / "photos" / labels[-1] / f"{number // 3}.png")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(files[-1])
    return files, labels
