import errno
import json
import os
import shutil

import numpy as np
import pytest

import ccr_ray
from ccr_ray.io import writing
from ccr_ray.io.storage import Location
from ccr_ray.io.writing import finish_replacing, replacing
from ccr_ray.method.saved import save_model
from tests import synthetic

OLD = {"a": b"old a", "b": b"old b", "gone": b"old", "notes": b"the user's"}
NEW = {"a": b"new a", "b": b"new b", "plots/c": b"new c", "notes": b"the user's"}
QUICK = {"recipe": "default", "settings": {"epochs": 1, "min_batches": 2, "trainer": "plain"}}


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def replace(folder):
    with replacing(Location.of(folder)) as new:
        for name in ("a", "b", "plots/c"):
            (new / name).write_bytes(NEW[name])
        (new / "gone").remove()
        assert contents(folder) == OLD


@pytest.mark.parametrize("step", range(8))
def test_a_failure_at_any_step_leaves_the_old_files_or_the_new(step, tmp_path, monkeypatch):
    """Three files and the plan are each renamed into place, and then the three again."""
    for name, content in OLD.items():
        (tmp_path / name).write_bytes(content)
    steps, rename = iter(range(8)), os.replace

    def failing(*paths):
        if next(steps) == step:
            raise KeyboardInterrupt
        rename(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", failing)
        if step == 7:
            replace(tmp_path)
        else:
            with pytest.raises(KeyboardInterrupt):
                replace(tmp_path)
    finish_replacing(Location.of(tmp_path))
    assert contents(tmp_path) == (OLD if step < 4 else NEW)


def test_a_plan_cannot_reach_outside_its_folder(tmp_path):
    (tmp_path / "kept").write_text("kept")
    (Location.of(tmp_path) / "model/.replacement.json").write_text(json.dumps({"../kept": None}))
    with pytest.raises(ccr_ray.InputError, match="outside its folder"):
        ccr_ray.load_model(tmp_path / "model")
    assert (tmp_path / "kept").is_file()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data, concepts = synthetic.write(folder, classes=3, concepts=8, dim=8, sizes=(60, 30, 30))
    ccr_ray.train(data, concepts=concepts, out=folder / "old", **QUICK)
    ccr_ray.edit(folder / "old", data=data, out=folder / "new", remove=["concept 0"])
    return folder


def test_loading_completes_a_replacement_that_was_killed(trained, tmp_path, monkeypatch):
    folder, new = (
        shutil.copytree(trained / "old", tmp_path / "m"),
        ccr_ray.load_model(trained / "new"),
    )
    with monkeypatch.context() as patch:
        patch.setattr(writing, "finish_replacing", lambda folder: None)
        save_model(new, folder)
    assert ccr_ray.load_model(folder).concepts == new.concepts


def test_overwriting_leaves_no_file_that_describes_the_old_model(trained, tmp_path):
    out = shutil.copytree(trained / "new", tmp_path / "model")
    ccr_ray.ConceptClassifier.load(trained / "old").save(out, overwrite=True)
    assert set(contents(out)) == {"config.json", "weights.safetensors", "labels.json"}


@pytest.mark.parametrize("command", ["train", "edit", "audit", "save"])
def test_a_full_disk_leaves_the_earlier_folder_unchanged(command, trained, small_disk):
    """There is room for the first small file, and not for all."""
    out, data = shutil.copytree(trained / "old", small_disk / "model"), trained / "data.npz"
    given = {"out": out, "overwrite": True}
    write = {
        "train": lambda: ccr_ray.train(
            data,
            concepts=trained / "concepts.npz",
            options=ccr_ray.DataOptions(seed=1),
            **given,
            **QUICK,
        ),
        "edit": lambda: ccr_ray.edit(trained / "new", data=data, remove=["concept 1"], **given),
        "audit": lambda: ccr_ray.audit(trained / "new", data, out=out),
        "save": lambda: ccr_ray.ConceptClassifier.load(trained / "new").save(out, overwrite=True),
    }[command]
    before = contents(out)
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 4096))
    with pytest.raises(OSError, match=str(out)) as raised:
        write()
    assert raised.value.errno == errno.ENOSPC
    assert contents(out) == before

    (small_disk / "filler").unlink()
    write()
    assert contents(out) != before
    assert np.isfinite(ccr_ray.load_model(out).weights.numpy()).all()
