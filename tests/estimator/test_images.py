"""`ConceptClassifier` on photos, with a real encoder that is tiny."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.model_selection import GridSearchCV

import ccr_ray
from ccr_ray import ConceptClassifier, DataOptions, InputError
from ccr_ray.embedding import by_content
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.estimator import samples
from ccr_ray.estimator.images import GivenImages
from ccr_ray.estimator.samples import loaded_encoder
from tests.browser import chromium_page

QUICK = {"epochs": 1}
PHRASES = ["crimson", "lime", "navy"]


def write_colours(file, spec, names=PHRASES):
    """Ready concepts for the three squares, as the encoder's random weights read no words."""
    plain = [Image.new("RGB", (32, 32), c) for c in ("#f00", "#0f0", "#00f", "#777")]
    regions = loaded_encoder(spec).encode_regions(plain)[1].astype(float).mean(axis=1)
    np.savez(file, names=names, embeddings=regions[:3] - regions.mean(axis=0))
    return file


@pytest.fixture
def classifier(tiny_siglip, tmp_path):
    concepts = write_colours(tmp_path / "colours.npz", tiny_siglip)
    return ConceptClassifier(concepts, tiny_siglip, **QUICK)


@pytest.fixture
def embedded(monkeypatch):
    """The number of images in each batch that an encoder is given."""
    batches, encode = [], Encoder.as_stored

    def counting(encoder, images, **options):
        batches.append(len(images := list(images)))
        return encode(encoder, images, **options)

    monkeypatch.setattr(Encoder, "as_stored", counting)
    return batches


def test_every_form_of_an_image_gets_one_prediction(classifier, photos):
    files, labels = photos
    assert classifier.fit(files, labels).score(files, labels) > 0.9
    assert classifier.model_.takes_regions
    expected = classifier.predict_proba(files)
    images = [Image.open(file) for file in files]
    pixels = np.stack(images)
    regions = loaded_encoder(classifier.encoder).encode_regions(images)[1]
    forms = [
        *(images, pixels, list(pixels / 255), pixels.astype(np.int64), pixels.astype(np.float32)),
        torch.tensor(pixels).permute(0, 3, 1, 2) / 255,
        np.array(list(map(str, files))),
        pd.Series(files, range(100, 130)),
        pd.Series(images),
        pd.DataFrame({"photo": list(map(str, files))}),
        (file.read_bytes() for file in files),
        [files[0], images[1], *pixels[2:]],
    ]
    for form in forms:
        np.testing.assert_allclose(classifier.predict_proba(form), expected, atol=1e-4)
    np.testing.assert_allclose(classifier.predict_proba(regions), expected, atol=0.02)


def test_an_opened_image_is_upright_and_opaque_as_its_file_is(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    pixels[..., 3], pixels[0, 0, 3] = 255, 0
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    pixels[0, 0] = 255
    both = GivenImages([tmp_path / "a.png", Image.open(tmp_path / "a.png")])
    for position in range(2):
        np.testing.assert_array_equal(both.open(position), np.rot90(pixels[..., :3], -1))


def test_grey_images_are_told_from_embeddings_of_regions():
    grey = np.random.default_rng(0).integers(0, 256, (2, 8, 8), np.uint8)
    for form in (grey, grey / 255, grey.astype(np.uint16) * 257, grey[..., None]):
        np.testing.assert_array_equal(samples.samples_of(form).open(1).split()[0], grey[1])
    for form in (grey - 128.0, grey / np.linalg.norm(grey, axis=2, keepdims=True)):
        assert not isinstance(samples.samples_of(form), GivenImages)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("gone.png", r"row 4 of X \(.*gone.png\): the file is missing"),
        (".", "it is a folder"),
        (b"text", "row 4 of X: not an image"),
        (None, "None is not a path"),
        (np.full((8, 8, 3), -0.5), "before any normalising"),
        (np.zeros((8, 8, 7)), r"the shape \(8, 8, 7\)"),
    ],
)
def test_a_bad_image_is_named(classifier, photos, item, message):
    files, labels = photos
    with pytest.raises(InputError, match=message):
        classifier.fit([*files[:4], item, *files[5:]], labels)


def test_a_search_embeds_each_image_once_and_a_changed_file_again(classifier, photos, embedded):
    files, labels = photos
    grid = {"recipe": ["grounded", "rules"]}
    search = GridSearchCV(classifier, grid, cv=2, error_score="raise").fit(files, labels)
    assert sum(embedded) == 30
    was = files[0].stat()
    Image.open(files[1]).rotate(90).save(files[0])
    os.utime(files[0], ns=(was.st_atime_ns, was.st_mtime_ns))
    assert search.predict(files[:3]).tolist() == ["green", "green", "blue"]
    assert sum(embedded) == 31


def test_jobs_that_run_at_once_share_the_embedding(tiny_siglip, photos, embedded):
    encoder, files = loaded_encoder(tiny_siglip), GivenImages(photos[0] * 2)
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(samples.embed_images, files, encoder, regions=False) for _ in range(3)]
    assert sum(embedded) == 30
    expected = encoder.encode_images([Image.open(file) for file in files.items])
    for job in jobs:
        np.testing.assert_allclose(job.result().x, expected, atol=1e-3)


def test_neither_the_cache_nor_memory_grows_past_its_limit(
    tiny_siglip, photos, monkeypatch, ccr_home
):
    encoder, files = loaded_encoder(tiny_siglip), GivenImages(photos[0])
    regions = encoder.encode_regions([Image.open(file) for file in files.items])[1]
    monkeypatch.setattr(by_content, "MOST_BYTES", limit := 16 * (1000 + regions[0].nbytes))
    monkeypatch.setattr(samples, "_MOST_IN_MEMORY", 1000)
    for _ in range(2):
        rows = samples.embed_images(files, encoder, regions=True)
        assert isinstance(rows.regions.values, np.memmap)
        np.testing.assert_allclose(rows.regions.read(rows.positions), regions, atol=0.01)
    assert 0 < sum(file.stat().st_size for file in ccr_home.rglob("shards/*")) <= limit


def test_a_damaged_cache_is_rebuilt(classifier, photos, ccr_home, embedded):
    before = classifier.fit(*photos).predict_proba(photos[0])
    for file in ccr_home.rglob("shards/*"):
        file.write_bytes(b"damaged" * 100)
    for _ in range(2):
        np.testing.assert_allclose(classifier.predict_proba(photos[0]), before, atol=1e-3)
        assert sum(embedded) == 60


def test_a_cache_that_cannot_be_written_costs_only_time(classifier, photos, ccr_home, caplog):
    before = classifier.fit(*photos).predict_proba(photos[0])
    shutil.rmtree(ccr_home / "embeddings")
    (ccr_home / "embeddings").touch()
    np.testing.assert_allclose(classifier.predict_proba(photos[0]), before, atol=1e-3)
    assert "cannot be cached" in caplog.text


@pytest.mark.parametrize(("recipe", "precision"), [("grounded", "bfloat16"), ("rules", "float32")])
def test_it_agrees_with_the_commands_whichever_trained(
    classifier, photos, tmp_path, recipe, precision
):
    folder = tmp_path / "photos"
    classifier.set_params(recipe=recipe, precision=precision).fit(*photos).save(tmp_path / "ours")
    ccr_ray.train(
        folder,
        concepts=classifier.concepts,
        out=tmp_path / "theirs",
        recipe=recipe,
        settings=QUICK,
        options=DataOptions(encoder=classifier.encoder, precision=precision),
    )
    for name in ("ours", "theirs"):
        ccr_ray.predict(tmp_path / name, folder, out=tmp_path / f"{name}.csv")
        rows = pd.read_csv(tmp_path / f"{name}.csv")
        loaded = pickle.loads(pickle.dumps(ConceptClassifier.load(tmp_path / name)))
        assert loaded.model_.encoder.precision == precision
        assert (loaded.recipe, loaded.concepts) == (recipe, PHRASES)
        explanations = loaded.explain([folder / image for image in rows["image"]])
        assert [why.prediction for why in explanations] == rows["prediction"].tolist()
        for column in ("probability", "novelty"):
            ours = [getattr(why, column) for why in explanations]
            np.testing.assert_allclose(ours, rows[column], atol=0.005)


def test_phrases_by_class_go_to_labels_of_any_type(classifier, photos):
    by_class = {0: ["a square", "Noise"], 1: "an edge", np.float64(2): ("noise", "a  corner")}
    classifier.set_params(concepts=by_class).fit(photos[0], np.arange(30) % 3)
    assert classifier.model_.constraints.written_for == {
        "0": ["a square", "Noise"],
        "1": ["an edge"],
        "2": ["Noise", "a corner"],
    }


@pytest.mark.slow
def test_without_concepts_it_keeps_what_it_chose_and_no_class_name(classifier, photos):
    classifier.set_params(concepts=None, encoder="siglip2", recipe="rules", epochs=2)
    vectors = loaded_encoder("siglip2").encode_texts(["red", "green", "blue"])
    noise = np.random.default_rng(0).normal(scale=0.01, size=(30, vectors.shape[1]))
    classifier.fit(vectors[np.arange(30) % 3] + noise, photos[1])
    rules = classifier.rules().to_frame()
    assert set(classifier.get_feature_names_out()) == set(rules["concept"]) <= set(vocabulary())
    assert set(rules["class"]) == {"red", "green", "blue"}
    for name, concept in zip(rules["class"], rules["concept"], strict=True):
        assert name != concept.split()[-1]  # "blue wings" are a thing, and "dark blue" is not.


def test_a_table_names_images_by_any_clear_end_of_their_paths(classifier, photos, tmp_path):
    files, labels = photos
    table = tmp_path / "labels" / "table.csv"
    table.parent.mkdir()
    table.write_text(
        f"image,lime\nred/0.png,1\n../photos/green/0.png,0\n{files[2]},1\nred/elsewhere.png,0\n"
    )
    taught = classifier.fit(files, labels, table).model_.taught
    assert taught == {"lime": {str(files[0]): True, str(files[1]): False, str(files[2]): True}}
    table.write_text("image,lime\n0.png,1\n")
    with pytest.raises(InputError, match=r"'0\.png' matches more than one image"):
        classifier.fit(files, labels, table)


def test_a_notebook_shows_images_and_users_text_stays_text(classifier, photos):
    markup = '"><img src=x onerror="document.title=1"> {{ 7*7 }}'
    files, labels = photos
    write_colours(classifier.concepts, classifier.encoder, [name + markup for name in PHRASES])
    classifier.fit([Image.open(file) for file in files], [label + markup for label in labels])
    views = [classifier.rules(), classifier.rules(files), classifier.explain(files[:3])]
    views.append(classifier.set_params(recipe="rules").fit(files, labels).explain(files[:3]))
    with chromium_page() as page:
        for view in views:
            page.set_content(view._repr_html_())
            widths = page.eval_on_selector_all("img", "all => all.map(one => one.naturalWidth)")
            assert len(widths) > 3
            assert min(widths) > 0
            assert markup in page.inner_text("body")
            assert not page.title()
    assert re.match(r".*red/0\.png: red \(\d+%\), from ", repr(views[-1]))


def test_a_loaded_model_shows_its_patterns_by_their_crops(classifier, photos, tmp_path):
    files, labels = photos
    classifier.set_params(concepts=["a phrase"], discover=2).fit(files, labels).save(tmp_path / "m")
    loaded = ConceptClassifier.load(tmp_path / "m")
    assert loaded.score(files, labels) > 0.9
    for html in (loaded.rules()._repr_html_(), loaded.explain(files[:3])._repr_html_()):
        assert "discovered" in html
        assert re.search(r'src="data:image/jpeg;base64,[^"]+" alt="An example of pattern', html)


@pytest.mark.slow
def test_it_imports_neither_ray_optuna_nor_mlflow(tiny_siglip, photos, tmp_path):
    program = f"""
import pathlib, sys
from ccr_ray import ConceptClassifier
files = sorted(pathlib.Path({str(tmp_path)!r}).rglob("*.png"))
fitted = ConceptClassifier({PHRASES}, {tiny_siglip!r}).fit(files, [f.parent.name for f in files])
fitted.explain(files)._repr_html_(), fitted.rules()._repr_html_()
fitted.save({str(tmp_path / "model")!r})
print(sorted({{"ray", "optuna", "mlflow"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
