import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import UNLABELLED, EncoderId
from ccr_ray.embedding.encoders import load
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.inputs.candidates import background_for
from ccr_ray.inputs.loading import load_problem, load_rows
from ccr_ray.inputs.stores import cached_store
from tests.embedding.images import assert_same_vectors, plain_open_clip, random_image, write_images
from tests.processes import output_of
from tests.tiny_clip import write_tiny_clip

COUNTS = {"train/cat": 20, "train/sea_lion": 20, "test/cat": 5, "test/sea_lion": 5}
PHRASES = ("whiskers", "flippers", "a cat")


@pytest.fixture(scope="module")
def encoder(tiny_clip):
    return load_encoder(tiny_clip, "cpu")


@pytest.fixture
def data(tmp_path):
    write_images(tmp_path / "data", COUNTS)
    return tmp_path / "data"


@pytest.fixture
def phrases(tmp_path):
    (tmp_path / "concepts.txt").write_text("\n".join(PHRASES))
    return tmp_path / "concepts.txt"


def no_ray():
    raise AssertionError("nothing needed Ray")


def apply(data, encoder, **options):
    return load_rows(data, encoder=encoder.id, dim=encoder.dim, options=DataOptions(**options))


def cached_problem(data, phrases, encoder, **options):
    """`load_rows` fills the shared cache without Ray, and `load_problem` must find it."""
    apply(data, encoder)
    return load_problem(
        data, phrases, DataOptions(encoder=encoder.id.spec, **options), connect=no_ray
    )


def store_of(data, encoder, ccr_home):
    apply(data, encoder)
    (store,) = (ccr_home / "embeddings").iterdir()
    return store


def ready(folder, dim=16, **more):
    x = np.random.default_rng(0).normal(size=(40, dim))
    np.savez(folder / "ready.npz", train_x=x, train_y=np.arange(40) % 2, classes=["a", "b"], **more)
    return folder / "ready.npz"


def ready_concepts(folder, dim=16, **more):
    np.savez(folder / "concepts.npz", embeddings=3 * np.eye(3, dim), names=PHRASES, **more)
    return folder / "concepts.npz"


@pytest.mark.slow
def test_an_address_connects_to_ray_once(ray_instance, data, phrases, encoder):
    calls, options = [], DataOptions(encoder=encoder.id.spec, address="local")
    problem = load_problem(data, phrases, options, connect=lambda: calls.append(1))
    assert calls == [1]
    assert (problem.classes, problem.encoder) == (("cat", "sea_lion"), encoder.id)


def test_images_become_a_problem(data, phrases, encoder):
    problem = load_problem(data, phrases, DataOptions(encoder=encoder.id.spec), connect=no_ray)
    assert (problem.classes, problem.encoder) == (("cat", "sea_lion"), encoder.id)
    assert [len(rows) for rows in (problem.train, problem.val, problem.test)] == [36, 4, 10]
    for rows in problem.train, problem.val, problem.test:
        names = [problem.images.name(at) for at in rows.positions]
        assert [problem.classes[y] for y in rows.y] == [name.split("/")[1] for name in names]
        assert_same_vectors(rows.x, plain_open_clip(encoder.id.spec, [data / n for n in names]))
    shown = problem.images.open(problem.test.positions[0])
    assert np.array_equal(shown, Image.open(data / "test/cat/0000.bmp"))
    assert_same_vectors(problem.concepts.vectors, encoder.encode_texts(PHRASES))
    prompts = ["a photo of a cat", "a photo of a sea lion"]
    assert_same_vectors(problem.class_vectors, encoder.encode_texts(prompts))

    shutil.rmtree(data)
    from_store = load_problem(
        cached_store(str(data), encoder), phrases, DataOptions(), connect=no_ray
    )
    assert np.array_equal(from_store.val.x, problem.val.x)
    assert from_store.data_fingerprint == problem.data_fingerprint
    assert from_store.images.open(0) is None


def test_the_fingerprint_is_of_the_data_alone(data, phrases, encoder, tmp_path):
    def fingerprint(data, **options):
        return cached_problem(data, phrases, encoder, **options).data_fingerprint

    first = fingerprint(data)
    copy = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copy)
    os.utime(copy / "test/cat/0000.bmp", (1, 1))
    assert fingerprint(copy, seed=3, val_fraction=0.3, train_fraction=0.5) == first
    random_image(99).save(copy / "test/cat/0000.bmp")
    changed = fingerprint(copy)
    (copy / "test/cat/0000.bmp").rename(copy / "test/sea_lion/moved.bmp")
    assert len({first, changed, fingerprint(copy)}) == 3


def test_dropping_class_names_changes_the_concepts(data, phrases, encoder):
    whole = cached_problem(data, phrases, encoder)
    fewer = cached_problem(data, phrases, encoder, drop_class_names=True)
    assert fewer.concepts.names == PHRASES[:2]
    assert_same_vectors(fewer.concepts.vectors, whole.concepts.vectors[:2])
    assert fewer.concepts_fingerprint != whole.concepts_fingerprint


def test_ccr_cache_moves_the_cache(data, phrases, encoder, tmp_path, ccr_home, monkeypatch):
    monkeypatch.setenv("CCR_CACHE", (tmp_path / "shared").as_uri())
    cached_problem(data, phrases, encoder)
    assert len(list(tmp_path.glob("shared/*/store.json"))) == 1
    assert not (ccr_home / "embeddings").exists()


def test_a_group_stays_on_one_side_of_the_carved_split(data, phrases, encoder):
    files = sorted(data.glob("train/*/*"))
    lines = [f"{file},{file.parent.name},patient{n // 4}" for n, file in enumerate(files)]
    (data / "labels.csv").write_text("\n".join(["path,label,group", *lines]))
    problem = cached_problem(data / "labels.csv", phrases, encoder, val_fraction=0.2)
    assert len(problem.val) == 8
    assert not set(problem.train.positions // 4) & set(problem.val.positions // 4)


def test_random_labels_of_clips_validate_at_chance(tmp_path, phrases, encoder):
    rng = np.random.default_rng(0)
    for clip in range(60):
        (folder := tmp_path / "clips" / "ab"[clip % 2] / f"clip{clip}").mkdir(parents=True)
        scene = rng.integers(0, 200, (4, 4, 3))
        for frame in range(4):
            pixels = (scene + rng.integers(0, 25, scene.shape)).astype(np.uint8)
            Image.fromarray(pixels).resize((32, 32)).save(folder / f"{frame}.bmp")

    def accuracy(**options):
        given = {"val_fraction": 0.4, "group_duplicates": False, **options}
        problem = cached_problem(tmp_path / "clips", phrases, encoder, **given)
        nearest = KNeighborsClassifier(1).fit(problem.train.x, problem.train.y)
        return nearest.score(problem.val.x, problem.val.y), problem

    (leaky, before), (honest, problem) = accuracy(group_folders=False), accuracy()
    assert leaky > 0.9
    assert honest == pytest.approx(0.5, abs=0.2)
    assert before.train_groups is None
    names = [problem.images.name(at) for at in problem.train.positions]
    assert problem.train_groups.tolist() == [name[: name.rindex("/") + 1] for name in names]


def test_cheap_checks_come_before_the_encoder(data, phrases, tmp_path):
    options = DataOptions(encoder="no-such-encoder")
    write_images(tmp_path, {"cats/cat": 3, "singles/cat": 1, "singles/dog": 1})
    with pytest.raises(InputError, match=r"absent\.txt"):
        load_problem(data, tmp_path / "absent.txt", options)
    with pytest.raises(InputError, match="two or more classes"):
        load_problem(tmp_path / "cats", phrases, options)
    with pytest.raises(InputError, match="No class has a second train image"):
        load_problem(tmp_path / "singles", phrases, options)


def test_two_ready_files_need_no_encoder_and_no_ray(tmp_path):
    program = """
        import sys
        from ccr_ray.core.options import DataOptions
        from ccr_ray.inputs.loading import load_problem

        problem = load_problem(*sys.argv[1:], DataOptions())
        print(problem.encoder.spec, problem.class_vectors.shape, problem.images.name(3))
        print(*{"ray", "open_clip"}.intersection(sys.modules))
    """
    files = ready(tmp_path, class_embeddings=np.eye(2, 16)), ready_concepts(tmp_path, encoder="A:b")
    assert output_of(program, *files) == "A:b (2, 16) train[3]\n\n"


@pytest.mark.parametrize(
    ("of_data", "of_concepts", "flag", "message"),
    [
        ({}, {"dim": 8}, None, "width 16, but those of .* width 8"),
        ({"encoder": "A:b"}, {"encoder": "C:d"}, None, "is A:b, but that of .* is C:d"),
        ({"encoder": "A:b"}, {}, "C:d", "is A:b, but that of --encoder is C:d"),
    ],
)
def test_ready_files_of_two_encoders_are_refused(tmp_path, of_data, of_concepts, flag, message):
    files = ready(tmp_path, **of_data), ready_concepts(tmp_path, **of_concepts)
    with pytest.raises(InputError, match=message):
        load_problem(*files, DataOptions(encoder=flag))


def test_openais_own_name_for_a_model_matches_open_clips(tmp_path):
    files = ready(tmp_path, encoder="ViT-B/32:openai"), ready_concepts(tmp_path)
    problem = load_problem(*files, DataOptions(encoder="ViT-B-32-quickgelu:openai"))
    assert (problem.encoder.spec, problem.class_vectors) == ("ViT-B-32-quickgelu:openai", None)


def test_vectors_of_unknown_origin_need_the_flag(data, phrases, encoder, tmp_path, ccr_home):
    store, vectors = store_of(data, encoder, ccr_home), ready_concepts(tmp_path)
    for inputs in (ready(tmp_path), phrases), (data, vectors), (store, vectors):
        with pytest.raises(InputError, match="Name it with --encoder"):
            load_problem(*inputs, DataOptions(), connect=no_ray)
        named = load_problem(*inputs, DataOptions(encoder=encoder.id.spec), connect=no_ray)
        assert named.encoder == encoder.id
    with pytest.raises(InputError, match="width 8"):
        load_problem(ready(tmp_path, dim=8), phrases, DataOptions(encoder=encoder.id.spec))


def test_a_named_file_supplies_the_encoder(data, phrases, encoder, tmp_path):
    apply(data, encoder)
    named = {"encoder": encoder.id.spec}
    for inputs in (ready(tmp_path, **named), phrases), (data, ready_concepts(tmp_path, **named)):
        assert load_problem(*inputs, DataOptions(), connect=no_ray).encoder == encoder.id


def test_a_store_follows_its_weights_and_not_their_folder(data, phrases, tmp_path, ccr_home):
    first = load_encoder(write_tiny_clip(tmp_path / "clip"))
    store = store_of(data, first, ccr_home)
    moved = f"local-dir:{shutil.move(tmp_path / 'clip', tmp_path / 'moved')}"
    found = load_problem(store, phrases, DataOptions(encoder=moved)).encoder
    assert found == replace(first.id, spec=moved)
    write_tiny_clip(tmp_path / "clip", seed=1)
    with pytest.raises(InputError, match="with other weights or preprocessing"):
        load_problem(store, phrases, DataOptions())


def test_image_files_are_embedded_in_the_order_given(data, encoder, ccr_home):
    files = [data / "train/cat/0003.bmp", data / "test/sea_lion/0001.bmp"]
    found = apply(files, encoder, address="http://127.0.0.1:1")
    (rows,) = found.splits.values()
    assert_same_vectors(rows.x, plain_open_clip(encoder.id.spec, files))
    assert list(rows.y) == [UNLABELLED] * 2
    assert found.images.name(1) == str(files[1])
    assert not (ccr_home / "embeddings").exists()


@pytest.mark.parametrize("content", [None, "not an image"])
def test_an_unreadable_named_file_is_an_error(data, encoder, content):
    if content:
        (data / "bad.png").write_text(content)
    with pytest.raises(InputError, match=r"Cannot use .*bad\.png"):
        apply([data / "train/cat/0003.bmp", data / "bad.png"], encoder)


def test_a_data_set_keeps_its_own_splits(data, encoder):
    found = apply(data, encoder, address="http://127.0.0.1:1")
    assert {name: len(rows) for name, rows in found.splits.items()} == {"train": 40, "test": 10}
    expected = plain_open_clip(encoder.id.spec, sorted(data.glob("test/*/*")))
    assert_same_vectors(found.splits["test"].x, expected)


def test_a_model_refuses_vectors_of_another_encoder(data, encoder, tmp_path, ccr_home):
    other = load_encoder(write_tiny_clip(tmp_path / "other", seed=1))
    for foreign in store_of(data, other, ccr_home), ready(tmp_path, encoder=other.id.spec):
        with pytest.raises(InputError, match="two encoders"):
            apply(foreign, encoder)
    with pytest.raises(InputError, match="two encoders"):
        load_rows(data, encoder=encoder.id, dim=16, options=DataOptions(encoder=other.id.spec))
    with pytest.raises(InputError, match="width 8"):
        apply(ready(tmp_path, dim=8), encoder)
    with pytest.raises(InputError, match="Name it with --encoder"):
        load_rows(data, encoder=EncoderId(), dim=16, options=DataOptions())


def test_the_background_phrases_need_no_second_encoder(data, phrases, tiny_siglip, monkeypatch):
    loaded = []
    monkeypatch.setattr(
        load, "load_encoder", lambda *a: loaded.append(load_encoder(*a)) or loaded[-1]
    )
    problem = load_problem(data, phrases, DataOptions(encoder=tiny_siglip, regions=True))
    (encoder,) = loaded
    np.testing.assert_array_equal(problem.concepts.background, background_for(encoder))
