import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from ccr_ray.cli import app
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data import inspection
from ccr_ray.data.detect import read_manifest
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.steps import Job
from ccr_ray.embedding.update import update_store
from ccr_ray.io.storage import Location
from ccr_ray.workflows.check import CheckResult, check
from tests import layouts
from tests.layouts import CLASSES, encoded, make_image, write

DROP = DataOptions(drop_class_names=True)
X = np.random.default_rng(0).normal(size=(12, 8))
COMMAND = """
import sys, typer
from ccr_ray.cli.check import check
from ccr_ray.cli.output import run
try:
    run(lambda: typer.run(check))
finally:
    assert not {"ray", "torch", "mlflow"} & set(sys.modules)
"""


def only_warning(data, **options):
    (warning,) = check(data, **options).warnings
    return warning


@pytest.fixture
def pets(tmp_path):
    return layouts.class_folders(tmp_path / "pets")


def test_a_clean_data_set_has_no_warnings(pets, tmp_path):
    result = check(pets, concepts=write(tmp_path / "c.txt", "fur\na tail\n"))
    assert result == CheckResult(
        "folders", CLASSES, {"train": 18, "test": 6}, ("fur", "a tail"), ()
    )


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train/owl/.keep": ""}, "Empty class folders, left out: owl"),
        ({"train/owl/1.png": make_image(5, 0)}, "fewer than 5 train images: 'owl' (1)"),
        ({"test/owl/1.png": make_image(5, 0)}, "in test that train lacks"),
        ({"train/cat/bad.png": "text"}, "1 of 25 images. train/cat/bad.png (not an image"),
        (
            {"test/cat/c.bmp": encoded(make_image(0, 3), "BMP")},
            "train/cat/00003.png = test/cat/c.bmp",
        ),
        ({f"train/Cat/{n}.png": make_image(5, n) for n in range(5)}, "'Cat' and 'cat'"),
    ],
)
def test_each_fault_has_its_warning(pets, files, expected):
    for path, content in files.items():
        write(pets / path, content)
    assert expected in only_warning(pets)


@pytest.mark.parametrize("size", [(96, 96), (50, 40)])
def test_a_resized_and_recompressed_copy_is_a_near_duplicate(pets, size):
    photo = make_image(0, 99, 8).resize((96, 96))
    write(pets / "train/cat/photo.png", photo)
    write(
        pets / "test/cat/copy.jpg", encoded(photo.resize(size), "JPEG", quality=90, subsampling=0)
    )
    warning = only_warning(pets)
    assert warning.startswith("Identical or nearly identical images in train and test")
    assert "1 duplicate, train/cat/photo.png = test/cat/copy.jpg" in warning


def test_a_copy_within_one_split_is_no_leak(pets):
    shutil.copy(pets / "train/cat/00003.png", pets / "train/cat/copy.png")
    assert check(pets).warnings == ()


@pytest.mark.parametrize("build", [layouts.class_folders, layouts.webdataset, layouts.cifar])
def test_a_large_set_is_compared_as_stored(tmp_path, monkeypatch, build):
    # The last image, which is in test, becomes the second, which is in train.
    monkeypatch.setattr(
        layouts, "make_image", lambda *key: make_image(*{(2, 23): (1, 1)}.get(key, key))
    )
    monkeypatch.setattr(inspection, "MOST_DECODED", 3)
    assert "and test make the scores too high: 1 dup" in only_warning(build(tmp_path))
    monkeypatch.setattr(inspection, "MOST_COMPARED", 1)
    assert "covered only 1 of 24" in only_warning(tmp_path)


def test_a_group_in_two_splits(tmp_path):
    table = layouts.label_table(tmp_path)
    table.write_text(table.read_text().replace("test-9", "train-0"))
    assert "Groups in two splits, which makes the scores too high: 'train-0'" in only_warning(table)


def test_unlabelled_images(tmp_path):
    assert "No image has a label" in only_warning(write(tmp_path / "1.png", make_image(0, 0)))


def test_concepts_that_restate_a_class_are_named_or_dropped(pets, tmp_path):
    file = write(tmp_path / "c.txt", "fur\nfoxes\n")
    assert "'foxes'. --drop-class-names" in only_warning(pets, concepts=file)
    assert check(pets, concepts=file, options=DROP).concepts == ("fur",)
    with pytest.raises(InputError, match="Give --concepts"):
        check(pets, options=DROP)


def test_ready_embeddings(tmp_path):
    splits = {"train_x": X[:10], "train_y": [0, 1] * 5, "test_x": X[[11, 7]] * 2, "test_y": [0, 1]}
    np.savez(tmp_path / "set.npz", **splits, classes=["a", "b", "c"], encoder="lite")
    result = check(tmp_path / "set.npz")
    assert (result.classes, result.counts) == (("a", "b", "c"), {"train": 10, "test": 2})
    empty, identical = result.warnings
    assert "no image at all: 'c'" in empty
    assert "1 duplicate, train row 7 = test row 1" in identical
    assert "not CLIP" in result.notice


@pytest.mark.parametrize(
    ("width", "encoder", "message"), [(5, "lite", "width 8.*width 5"), (8, "RN50:openai", "RN50")]
)
def test_vectors_that_cannot_be_used_together(tmp_path, width, encoder, message):
    np.savez(tmp_path / "set.npz", train_x=X, encoder="lite")
    np.savez(tmp_path / "c.npz", embeddings=X[:1, :width], names=["fur"], encoder=encoder)
    with pytest.raises(InputError, match=message):
        check(tmp_path / "set.npz", concepts=tmp_path / "c.npz")


def test_a_store_is_checked_without_its_images(pets, tmp_path, tiny_clip):
    shutil.copy(pets / "train/cat/00003.png", pets / "test/cat/copy.png")
    write(pets / "train/cat/bad.png", "text")
    manifest, encoder = read_manifest(pets), load_encoder(tiny_clip)
    update_store(Location.of(tmp_path / "store"), Job(manifest, encoder), max_rejected=1)
    shutil.rmtree(pets)

    result = check(tmp_path / "store")
    assert (result.layout, result.classes) == ("store", CLASSES)
    assert result.counts == {"train": 18, "test": 7}
    identical, rejected = result.warnings
    assert "train/cat/00003.png = test/cat/copy.png" in identical
    assert "not counted: 1 image" in rejected


def test_the_command_prints_json_without_loading_ray_or_torch(pets, tmp_path):
    concepts = write(tmp_path / "c.txt", "fur\nFur\n" + "so " * 80)
    line = [sys.executable, "-c", COMMAND, pets, "--concepts", concepts, "--json"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["classes"], result["counts"]) == (list(CLASSES), {"train": 18, "test": 6})
    assert (result["concepts"][0], len(result["warnings"])) == ("fur", 2)


def test_the_command_in_words(pets):
    printed = CliRunner().invoke(app, ["check", str(pets)], catch_exceptions=False).stdout
    assert "18 train, 6 test\nClasses  3: cat, dog, fox\n\nNo warnings." in printed


def test_data_that_training_would_refuse_is_reported(tmp_path):
    layouts.class_folders(tmp_path, sizes={"train": 1})
    assert "No class has a second train image" in check(tmp_path).warnings[0]
