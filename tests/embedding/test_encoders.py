import json
import shutil
import tarfile

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DEFAULT_ENCODER
from ccr_ray.embedding.encoders import open_clip_models
from ccr_ray.embedding.encoders.lite import TEXT_MODEL, joining_map, lite_folder, read_texts
from ccr_ray.embedding.encoders.load import DEFAULT_REPO, load_encoder
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from tests.embedding.images import assert_same_vectors, plain_open_clip, random_image
from tests.processes import output_of
from tests.tiny_clip import write_tiny_clip

SIZES = [(32, 32), (48, 40), (33, 97), (500, 375), (7, 5), (255, 64)]


@pytest.fixture(scope="module")
def lite():
    if not lite_folder().is_dir():
        pytest.skip("run `ccr fetch-encoder lite` first")
    return load_encoder("lite", "cpu")


@pytest.mark.parametrize("resize_mode", ["shortest", "longest", "squash"])
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
@pytest.mark.parametrize("shape", [(32, 32), (24, 40)])
def test_pixels_are_those_of_open_clips_transform(resize_mode, interpolation, shape):
    same = {"mean": (0.0,) * 3, "std": (1.0,) * 3, "fill_color": 7}
    same |= {"resize_mode": resize_mode, "interpolation": interpolation}
    ours = Preprocessing(height=shape[0], width=shape[1], **same)
    theirs = open_clip.image_transform(shape, is_train=False, **same)
    for width, height in SIZES:
        noise = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
        image = Image.fromarray(noise)
        expected = (255 * theirs(image)).permute(1, 2, 0).numpy()
        np.testing.assert_allclose(ours.pixels(image), expected, atol=1e-3)


def test_a_thin_strip_is_cropped_without_being_scaled_whole():
    strip = Image.new("RGB", (1, 2_000_000))
    strip.paste((10, 20, 30), (0, 999_990, 1, 1_000_010))
    pixels = Preprocessing(height=224, width=224, mean=(0,), std=(1,)).pixels(strip)
    assert pixels.shape == (224, 224, 3)
    assert (pixels == (10, 20, 30)).all()


def test_images_and_phrases_match_plain_open_clip(tiny_clip):
    encoder = load_encoder(tiny_clip, "cpu").with_whole_strips(False)
    images = [random_image(seed, size) for seed, size in enumerate(SIZES * 4)]
    assert_same_vectors(encoder.encode_images(images), plain_open_clip(tiny_clip, images))
    phrases = [f"{number} stripes" for number in range(130)]
    model, _ = open_clip.create_model_from_pretrained(tiny_clip)
    with torch.no_grad():
        expected = model.eval().encode_text(open_clip.get_tokenizer(tiny_clip)(phrases), True)
    np.testing.assert_allclose(encoder.encode_texts(phrases), expected, atol=1e-5)
    assert encoder.encode_images([]).shape == encoder.encode_texts([]).shape == (0, 16)


def test_a_long_image_is_fitted_whole_and_any_other_is_cropped(tiny_clip):
    encoder, strip, photo = (
        load_encoder(tiny_clip, "cpu"),
        random_image(0, (400, 100)),
        random_image(1),
    )
    squashed = strip.resize((32, 32), Image.Resampling.BICUBIC)
    expected = plain_open_clip(tiny_clip, [squashed, photo])
    assert_same_vectors(encoder.encode_images([strip, photo]), expected)


def test_open_clips_naflex_model_runs_at_one_size_and_has_no_regions(tmp_path):
    small = {"embed_dim": 16, "depth": 1, "num_heads": 2}
    vision = {"image_size": 32, "timm_model_name": "naflexvit_base_patch16_siglip"}
    vision |= {"timm_pool": "map", "timm_proj": "none", "timm_model_kwargs": small}
    spec = write_tiny_clip(tmp_path, vision=vision, preprocess={"resize_mode": "squash"})
    encoder, images = load_encoder(spec, "cpu"), [*map(random_image, range(len(SIZES)), SIZES)]
    assert_same_vectors(encoder.encode_images(images), plain_open_clip(spec, images))
    with pytest.raises(InputError, match="no regions"):
        encoder.encode_regions(images)


@pytest.mark.usefixtures("no_cached_phrases")
def test_lite_embeds_a_phrase_once_for_training_and_for_readability(lite, ccr_home):
    phrases = ["a phrase that is in no vocabulary"]
    np.testing.assert_array_equal(lite.encode_texts(phrases), read_texts(phrases))
    assert len(list(ccr_home.glob("phrases/*/*.npz"))) == 1


def test_only_a_phrase_past_the_context_is_warned_of(tiny_clip, caplog):
    encoder = load_encoder(tiny_clip)
    encoder.encode_texts(["cat " * 14])  # With its two markers, exactly the context of 16.
    assert not caplog.records
    encoder.encode_texts(["cat " * 14, "dog " * 15])
    assert "cuts the end off 1 of the phrases" in caplog.text
    assert "dog dog" in caplog.text


def test_the_fingerprint_follows_what_is_computed_and_not_the_folder(tmp_path, monkeypatch):
    def fingerprint(spec):
        return load_encoder(spec).id.fingerprint

    first = fingerprint(write_tiny_clip(tmp_path / "a"))
    shutil.copytree(tmp_path / "a", tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    moved = load_encoder("local-dir:moved").id
    assert (moved.spec, moved.fingerprint) == (f"local-dir:{tmp_path}/moved", first)

    file = tmp_path / "moved" / "open_clip_config.json"
    config = json.loads(file.read_text())
    config["model_cfg"]["quick_gelu"] = True
    file.write_text(json.dumps(config))
    others = {
        fingerprint("local-dir:moved"),
        fingerprint(write_tiny_clip(tmp_path / "b", seed=1)),
        fingerprint(write_tiny_clip(tmp_path / "c", preprocess={"resize_mode": "squash"})),
    }
    assert len(others | {first}) == 4


def test_a_published_architecture_keeps_its_spelling_whatever_open_clips_version(monkeypatch):
    released = {
        "embed_dim": 512,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 224, "layers": 12, "width": 768, "patch_size": 16},
        "text_cfg": {
            "context_length": 77,
            "vocab_size": 49408,
            "width": 512,
            "heads": 8,
            "layers": 12,
        },
    }
    monkeypatch.setattr(open_clip, "get_model_config", lambda name: released | {"new_key": None})
    assert open_clip_models._architecture("ViT-B-16-quickgelu") == released


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ViT-B-16:openai", "Use ViT-B-16-quickgelu:openai"),
        ("ViT-B/32:openai", "Use ViT-B-32-quickgelu:openai"),
        ("ViT-B-16-quickgelu", "needs its weights.*openai"),
        ("ViT-B-16-quickgelu:opneai", "Did you mean 'openai'"),
        ("lit", "Did you mean 'lite'"),
        ("local-dir:/no/such/folder", "must hold open_clip_config.json"),
    ],
)
def test_a_bad_spec_names_the_fix(spec, message):
    with pytest.raises(InputError, match=message):
        load_encoder(spec)


def test_missing_weights_never_give_a_random_model(tmp_path):
    spec = write_tiny_clip(tmp_path)
    (tmp_path / "open_clip_model.safetensors").unlink()
    with pytest.raises(InputError, match=r"open_clip_model\.safetensors"):
        load_encoder(spec)


@pytest.mark.parametrize("spec", [DEFAULT_ENCODER, "lite"])
def test_weights_that_cannot_be_fetched_say_how_to_get_them(spec, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in ("HF_HUB_CACHE", "HF_ASSETS_CACHE"):
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", str(tmp_path))
    with pytest.raises(InputError, match=f"`ccr fetch-encoder {spec}`") as raised:
        load_encoder(spec)
    assert ("--encoder siglip2" in str(raised.value)) == (spec != "lite")


def test_the_default_encoder_is_looked_for_where_open_clip_looks():
    trained = open_clip.get_pretrained_cfg(*DEFAULT_ENCODER.split(":"))
    assert trained["hf_hub"] == f"{DEFAULT_REPO}/"


def test_the_joining_map_is_the_ridge_regression_of_classifier_rows_on_texts():
    from sklearn.linear_model import Ridge

    rng = np.random.default_rng(0)
    texts, rows = rng.normal(1, 1, (50, 6)), rng.normal(2, 1, (50, 9))
    found = joining_map(torch.tensor(texts), torch.tensor(rows))
    np.testing.assert_allclose(found, Ridge(alpha=1).fit(texts, rows).coef_.T, atol=1e-6)


def test_lite_phrases_are_mean_pooled_whatever_they_are_padded_to(lite):
    from transformers import BertModel, PreTrainedTokenizerFast

    model = BertModel.from_pretrained(lite_folder()).eval()
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(lite_folder() / "tokenizer.json"))
    phrases = ["fur", f"a long pair of ears, as {TEXT_MODEL} reads it"]
    for phrase, found in zip(phrases, lite.encode_texts(phrases), strict=True):
        with torch.no_grad():
            pooled = model(torch.tensor([tokenizer.encode(phrase)])).last_hidden_state[0].mean(0)
        np.testing.assert_allclose(found, pooled / pooled.norm(), atol=1e-5)
    np.testing.assert_array_equal(read_texts(phrases), lite.encode_texts(phrases))
    assert lite.text_tower.too_long("word " * 255)
    assert not lite.text_tower.too_long("word " * 254)


def test_lite_tells_cifar10_apart_from_the_class_names_alone(lite, test_data):
    with tarfile.open(test_data / "cifar10-sample.tar.gz") as tar:
        members = [m for m in tar if m.isfile() and "/test/" in m.name][::4]
        images = [Image.open(tar.extractfile(member)).copy() for member in members]
    classes, labels = np.unique([m.name.split("/")[-2] for m in members], return_inverse=True)
    prompts = lite.encode_texts([f"a photo of a {name}" for name in classes])
    assert ((lite.encode_images(images) @ prompts.T).argmax(1) == labels).mean() > 0.42
    assert "not CLIP" in lite.id.notice


@pytest.mark.slow
def test_images_and_cached_phrases_need_no_slow_import(lite, tiny_siglip, ccr_home):
    load_encoder(tiny_siglip).encode_texts(["fur"])
    program = """
        import sys
        from PIL import Image
        from ccr_ray.embedding.encoders.load import load_encoder

        slow = {"ray", "optuna", "mlflow", "transformers", "open_clip"}
        siglip, images = load_encoder(sys.argv[1]), [Image.new("RGB", (8, 8))]
        siglip.encode_images(images), siglip.encode_texts(["fur"])
        print(*{*slow, "torchvision"}.intersection(sys.modules))
        (lite := load_encoder("lite")).encode_images(images)
        print(lite.id.fingerprint, *slow.intersection(sys.modules))
    """
    assert output_of(program, tiny_siglip, CCR_HOME=str(ccr_home)).split() == [lite.id.fingerprint]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_half_precision_on_a_gpu_keeps_the_direction(tiny_clip):
    encoder = load_encoder(tiny_clip, "cuda")
    images = [random_image(seed) for seed in range(300)]
    assert encoder.image_tower.precision == "float16"
    cosines = (encoder.encode_images(images) * plain_open_clip(tiny_clip, images)).sum(1)
    assert cosines.min() >= 0.999


def test_a_damaged_lite_is_built_again(lite, tmp_path, monkeypatch):
    copy = shutil.copytree(lite_folder(), tmp_path / "lite")
    (copy / "tokenizer.json").write_text('{"version')
    monkeypatch.setattr("ccr_ray.embedding.encoders.lite.lite_folder", lambda: copy)
    expected = lite.text_tower.encode(["fur"]).numpy()
    np.testing.assert_allclose(read_texts(["fur"]), expected / np.linalg.norm(expected), atol=1e-6)
