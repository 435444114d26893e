"""Floors under the untuned recipes, on real embeddings and real images."""

import itertools
import tarfile

import pytest

import ccr_ray
from ccr_ray.workflows import train


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    monkeypatch.setattr(train, "report_model", lambda *arguments, **options: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "floor"), [("sun397", 0.61), ("caltech101", 0.92), ("oxford_flowers", 0.88)]
)
def test_ten_concepts_are_enough(name, floor, test_data, tmp_path):
    folder = test_data / "clip-b32"
    val = ccr_ray.train(folder / f"{name}.npz", concepts=folder / "concepts.npz", out=tmp_path).val
    assert val.accuracy >= floor
    assert val.ael == 10
    assert val.text_drift <= val.max_deviation <= 0.1


@pytest.mark.slow
def test_rules_on_cifar_100_are_accurate_and_relevant(test_data, tmp_path):
    key = ccr_ray.DataOptions(relevance_key=str(test_data / "concepts/cifar100-by-class.json"))
    data, concepts = (test_data / f"siglip/cifar100{end}.npz" for end in ("", "-concepts"))
    val = ccr_ray.train(data, concepts=concepts, out=tmp_path, recipe="rules", options=key).val
    assert val.accuracy >= 0.69
    assert val.relevance >= 0.5


@pytest.mark.slow
def test_reasons_are_in_real_images(test_data, tmp_path):
    """Two broad classes of CIFAR-10 images. Their own classes say which phrases are true."""
    kinds = {"machine": ("airplane", "ship", "truck"), "creature": ("bird", "frog", "horse")}
    phrases = {kind: f"a {kind}" for own in kinds.values() for kind in own}
    with tarfile.open(test_data / "cifar10-sample.tar.gz") as archive:
        archive.extractall(tmp_path / "cifar", filter="data")
    labels = ["image,concept,present"]
    for name, own in kinds.items():
        for kind, (split, count) in itertools.product(own, {"train": 7, "test": 5}.items()):
            (folder := tmp_path / "images" / split / name).mkdir(parents=True, exist_ok=True)
            for file in sorted((tmp_path / "cifar").glob(f"**/{split}/{kind}/*.png"))[:count]:
                image = file.rename(folder / f"{kind}-{file.name}")
                labels += [f"{image},{phrase},{k == kind:d}" for k, phrase in phrases.items()]
    (tmp_path / "labels.csv").write_text("\n".join(labels))
    (tmp_path / "list.txt").write_text("\n".join([*phrases.values(), "a piano", "a cake"]))
    result = ccr_ray.train(tmp_path / "images", concepts=tmp_path / "list.txt", out=tmp_path / "m")
    assert (result.encoder, result.params.regions) == ("hf:google/siglip2-base-patch16-224", True)
    assert not result.names_doubtful
    test = ccr_ray.evaluate(
        result.model, tmp_path / "images", concept_labels=tmp_path / "labels.csv"
    )
    assert test.accuracy >= 0.9
    assert test.true_reasons >= 0.85 > 0.4 > test.true_reasons_by_class
    assert test.reasons_per_image >= 0.8
