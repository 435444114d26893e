"""The store's bookkeeping, with the images embedded in this process."""

import csv
import itertools
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import numpy as np
import pyarrow.parquet as pq
import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.data.detect import read_manifest
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.shards import DamagedShard, Entries, list_shards, write_shard
from ccr_ray.embedding.steps import Job, embed_here
from ccr_ray.embedding.store import open_store
from ccr_ray.embedding.update import update_store
from ccr_ray.io.storage import Location
from tests.embedding.images import assert_holds, random_image, write_images
from tests.tiny_clip import write_tiny_clip


@pytest.fixture(scope="module")
def encoder(tiny_clip):
    return load_encoder(tiny_clip, "cpu")


@pytest.fixture
def data(tmp_path):
    write_images(tmp_path / "data", {"train/cat": 40, "train/dog": 40, "test/dog": 20})
    return tmp_path / "data"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "store"


def update(data, out, encoder, *, max_rejected=0.02, embed=embed_here):
    job = Job(read_manifest(data), encoder)
    return update_store(Location.of(out), job, embed, max_rejected=max_rejected)


def never(*arguments):
    raise AssertionError("nothing needed embedding")


def stored_vectors(out):
    return sum(len(np.load(file)["keys"]) for file in (out / "shards").glob("*.npz"))


def rejections(out):
    with open(out / "rejected.csv") as file:
        return {row["id"]: row["reason"] for row in csv.DictReader(file)}


def test_the_files_are_as_documented(data, out, encoder, tiny_clip):
    update(data, out, encoder)
    header = json.loads((out / "store.json").read_text())
    contents = header["contents"]
    assert (header["format_version"], contents["encoder"]) == (3, tiny_clip)
    assert contents["precision"]["stored"] == "float16"
    assert contents["preprocessing"]["height"] == 32
    last = pq.read_table(out / contents["index"]).to_pylist()[-1]
    assert (last["id"], last["label"], last["split"]) == ("test/dog/0019.bmp", 1, "test")
    assert rejections(out) == {}
    assert_holds(open_store(out), data, tiny_clip)


def test_only_added_and_changed_images_are_embedded_and_removed_ones_leave(
    data, out, encoder, tiny_clip
):
    update(data, out, encoder)
    assert update(data, out, encoder, embed=never).reused == 100
    random_image(1).save(data / "train/cat/0003.bmp")  # The same name and size.
    os.utime(data / "train/cat/0003.bmp", (1, 1))
    random_image(2).save(data / "train/cat/new.png")
    for name in "0000.bmp", "0001.bmp", "0002.bmp":
        (data / "train/dog" / name).unlink()
    again = update(data, out, encoder)
    assert (again.embedded, again.reused, stored_vectors(out)) == (2, 96, 98)
    assert len(list(out.glob("index-*"))) == 1
    assert_holds(open_store(out), data, tiny_clip)


@pytest.mark.parametrize("change", [{"seed": 1}, {"preprocess": {"resize_mode": "squash"}}])
def test_a_changed_encoder_reuses_nothing(data, out, tmp_path, change):
    spec = write_tiny_clip(tmp_path / "clip")
    before = update(data, out, load_encoder(spec)).store.contents
    write_tiny_clip(tmp_path / "clip", **change)
    after = update(data, out, load_encoder(spec))
    assert (after.embedded, after.reused, stored_vectors(out)) == (100, 0, 100)
    assert after.store.contents.data_fingerprint == before.data_fingerprint
    assert_holds(open_store(out), data, spec)


def test_a_moved_data_set_is_reused_and_a_lookalike_is_not(data, out, encoder, tiny_clip, tmp_path):
    update(data, out, encoder)
    moved = shutil.move(data, tmp_path / "moved")
    assert update(moved, out, encoder, embed=never).reused == 100

    other = tmp_path / "other"
    for file in write_images(other, {"train/cat": 40, "train/dog": 40, "test/dog": 20}, seed=1):
        shutil.copystat(tmp_path / "moved" / file.relative_to(other), file)
    assert update(other, out, encoder).reused == 0
    assert_holds(open_store(out), other, tiny_clip)


def interrupted(job, positions):
    with closing(embed_here(job, positions)) as batches:
        yield next(batches)
    raise KeyboardInterrupt


def test_an_interrupted_run_keeps_its_work_and_is_not_taken_for_whole(
    data, out, encoder, tiny_clip
):
    with pytest.raises(KeyboardInterrupt):
        update(data, out, encoder, embed=interrupted)
    with pytest.raises(InputError, match="has not finished"):
        open_store(out)
    resumed = update(data, out, encoder)
    assert (resumed.reused, resumed.embedded) == (64, 36)
    assert_holds(open_store(out), data, tiny_clip)


def test_the_old_state_stays_whole_until_the_new_one_is(data, out, encoder, tiny_clip, tmp_path):
    update(data, out, encoder)
    other = load_encoder(write_tiny_clip(tmp_path / "clip", seed=1))
    with pytest.raises(KeyboardInterrupt):
        update(data, out, other, embed=interrupted)
    assert_holds(open_store(out), data, tiny_clip)


def test_an_unreadable_image_is_listed_and_taken_once_it_is_repaired(data, out, encoder, tiny_clip):
    broken = data / "train/dog/0007.bmp"
    whole, times = broken.read_bytes(), (5, 5)
    broken.write_bytes(bytes(len(whole)))
    os.utime(broken, times)
    first = update(data, out, encoder)
    assert (first.embedded, first.store.contents.rejected) == (99, 1)
    assert list(rejections(out)) == ["train/dog/0007.bmp"]
    assert update(data, out, encoder, embed=never).store.contents.rejected == 1
    assert_holds(open_store(out), data, tiny_clip)

    broken.write_bytes(whole)
    os.utime(broken, times)  # As after a lost connection, the stamp shows no change.
    assert update(data, out, encoder).embedded == 1
    assert rejections(out) == {}


def test_past_the_limit_the_run_stops_and_keeps_its_work(data, out, encoder):
    for name in "0000.bmp", "0001.bmp":
        (data / "train/cat" / name).write_text("not an image")
    assert update(data, out.with_name("at-the-limit"), encoder).embedded == 98
    (data / "train/cat/0002.bmp").write_text("not an image")
    with pytest.raises(InputError, match=r"3 of the 100 images.*limit of 2%.*--max-rejected"):
        update(data, out, encoder)
    assert len(rejections(out)) == 3
    allowed = update(data, out, encoder, max_rejected=0.03)
    assert (allowed.reused, allowed.embedded) == (61, 36)


def test_missing_files_stop_the_run_before_any_embedding(data, out, encoder):
    table = data / "labels.csv"
    table.write_text("path,label\ntrain/cat/0000.bmp,cat\ngone.png,dog\n")
    with pytest.raises(InputError, match="the file is missing"):
        update(table, out, encoder, embed=never)


def test_a_data_set_with_no_readable_image_is_refused_whatever_the_limit(data, out, encoder):
    for file in data.rglob("*.bmp"):
        file.write_text("not an image")
    with pytest.raises(InputError, match="100 of the 100 images"):
        update(data, out, encoder, max_rejected=1)


def test_what_a_killed_run_left_is_removed(data, out, encoder):
    update(data, out, encoder)
    left = [out / f".{'0' * 32}.partial", out / f"shards/{'a' * 32}-int8-{'b' * 32}.regions"]
    for file in left:
        file.touch()
    update(data, out, encoder, embed=never)
    assert not any(file.exists() for file in left)


def test_a_vector_of_nan_is_never_stored(data, out, tiny_clip):
    diverged = load_encoder(tiny_clip, "cpu")
    diverged.image_tower.network.projection.weight.fill_(float("nan"))
    with pytest.raises(InputError, match="NaN"):
        update(data, out, diverged)
    assert stored_vectors(out) == 0


@pytest.mark.parametrize("pattern", ["store.json", "index-*", "shards/*", "rejected.csv"])
@pytest.mark.parametrize("damage", ["cut", "emptied", "scrambled", "gone"])
def test_each_damaged_file_is_harmless_or_named_and_then_repaired(
    data, out, encoder, pattern, damage
):
    update(data, out, encoder)
    whole = open_store(out)
    vectors, file = whole.vectors(np.arange(100)), next(out.glob(pattern))
    content, middle = file.read_bytes(), file.stat().st_size // 2
    scrambled = content[:middle] + bytes(byte ^ 1 for byte in content[middle:][:8])
    scrambled += content[len(scrambled) :]
    file.write_bytes({"cut": content[:middle], "scrambled": scrambled}.get(damage, b""))
    if damage == "gone":
        file.unlink()
    harmless = pattern == "rejected.csv"
    named = pytest.raises(InputError, match=f"{re.escape(str(out))}.* Run `ccr embed")
    if (pattern, damage) != ("store.json", "scrambled"):  # That may still be a valid header.
        with nullcontext() if harmless else named:
            np.testing.assert_array_equal(open_store(out).vectors(np.arange(100)), vectors)
    again = update(data, out, encoder)
    assert (again.embedded > 0) == (pattern == "shards/*")
    assert (open_store(out).contents, rejections(out)) == (whole.contents, {})
    np.testing.assert_array_equal(open_store(out).vectors(np.arange(100)), vectors)


def test_a_store_with_no_header_is_not_overwritten_by_another_encoder(data, out, encoder, tmp_path):
    update(data, out, encoder)
    (out / "store.json").write_text("{")
    with pytest.raises(InputError, match="Pass the --encoder that made them"):
        update(data, out, load_encoder(write_tiny_clip(tmp_path / "clip", seed=1)), embed=never)
    assert update(data, out, encoder, embed=never).reused == 100


def test_other_peoples_files_are_never_touched(data, out, encoder):
    out.mkdir()
    (out / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match=r"already holds thesis\.tex"):
        update(data, out, encoder, embed=never)
    assert os.listdir(out) == ["thesis.tex"]

    store = out.with_name("real")
    update(data, store, encoder)
    notes = [store / "index-old.parquet", store / "shards" / "mine.npz"]
    for note in notes:
        note.write_text("mine")
    (data / "train/cat/0000.bmp").unlink()
    update(data, store, encoder)
    assert [note.read_text() for note in notes] == ["mine", "mine"]


def test_a_newer_format_is_neither_read_nor_written(data, out, encoder):
    update(data, out, encoder)
    header = out / "store.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"format_version": 4}))
    for attempt in lambda: open_store(out), lambda: update(data, out, encoder):
        with pytest.raises(InputError, match="format_version 4"):
            attempt()


def test_runs_at_the_same_time_embed_each_image_once(data, out, encoder, tiny_clip):
    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(lambda _: update(data, out, encoder), range(3)))
    assert sorted(run.embedded for run in runs) == [0, 0, 100]
    assert_holds(open_store(out), data, tiny_clip)


def test_runs_that_overlap_without_a_lock_leave_a_whole_store(data, out, encoder, tiny_clip):
    def overtaken(job, positions):
        (out / ".lock").unlink()  # An object store has none.
        update(data, out, encoder)
        yield from embed_here(job, positions)

    update(data, out, encoder, embed=overtaken)
    assert update(data, out, encoder, embed=never).reused == 100
    assert_holds(open_store(out), data, tiny_clip)


def test_a_shard_with_any_byte_changed_reads_the_same_or_counts_as_damaged(out):
    keys = np.arange(300).astype("S16")  # More than zipfile reads at once.
    empty = np.zeros((300, 0), np.uint8)
    write_shard(Location.of(out), "a" * 32, "int8", Entries(keys, keys, empty, empty))
    (shard,) = list_shards(Location.of(out))
    content, damaged = shard.file.read_bytes(), 0
    for at, bits in itertools.product([*range(200), *range(-200, 0)], (1, 12, 128)):
        changed = bytearray(content)
        changed[at] ^= bits
        shard.file.local.unlink()  # Truncating a file in place is slow.
        shard.file.local.write_bytes(changed)
        try:
            np.testing.assert_array_equal(shard.read("keys")[0], keys)
        except DamagedShard:
            damaged += 1
    assert damaged > 400
