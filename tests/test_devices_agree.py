"""No tensor is on the wrong device in embedding, training or resuming. It needs no GPU."""

import numpy as np
import pytest
import safetensors.torch
import torch

from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import recipe
from ccr_ray.method.saved import load_model, pack, save_model
from ccr_ray.method.training import start_training
from ccr_ray.method.training_set import TrainingSet
from tests import planted_regions as planted
from tests.image_models import make_images
from tests.simulated_gpu import simulated_gpu
from tests.synthetic import task

SHORT = {"epochs": 2, "min_batches": 2, "batch_size": 50}
CONFIGS = {
    "paper": recipe("paper", length=8, **SHORT),
    "default": recipe("default", length=4, **SHORT),
    "default, plain trainer": recipe("default", length=4, trainer="plain", **SHORT),
    "rules": recipe("rules", epochs=2, batch_size=50, dropout=0.1, discover=1),
}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(3),
        lambda there: torch.cat([there[1:], torch.ones(3)]),
        lambda there: torch.ones(3)[there.long()],
        lambda there: there.index_select(0, torch.arange(2)),
        lambda there: (2 * there).numpy(),
        lambda there: torch.rand(3, generator=torch.Generator(), device=there.device),
    ],
)
def test_the_simulation_refuses_what_cuda_refuses(mistake):
    with simulated_gpu() as gpu:
        there = torch.ones(3, device=gpu)
        assert (there[torch.arange(2)] * torch.tensor(2)).cpu().numpy().tolist() == [2, 2]
        with pytest.raises((RuntimeError, TypeError), match=r"device|GPU"):
            mistake(there)


@pytest.mark.filterwarnings("ignore:.*Disabling autocast")
@pytest.mark.parametrize("precision", ["float16", "float32"])
@pytest.mark.parametrize("kind", ["tiny_clip", "tiny_siglip"])
def test_embedding(kind, precision, request):
    encoder = load_encoder(request.getfixturevalue(kind), "cpu")
    pixels = np.stack([*map(encoder.preprocessing.pixels, make_images(3))])
    expected = encoder.image_tower.encode_regions(pixels)
    with simulated_gpu() as gpu:
        tower = encoder.image_tower.converted(precision, gpu)
        assert all(weight.is_cuda for weight in tower.state_dict().values())
        found = tower.encode(pixels), tower.encode_regions(pixels)[1]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("name", CONFIGS)
def test_training_resuming_and_saving(name, tmp_path):
    with simulated_gpu() as gpu:
        data, concepts, val = task(gpu)
        first, second = (start_training(data, concepts, CONFIGS[name]) for _ in range(2))
        first.run_epoch()
        stored = safetensors.torch.save({k: v.cpu() for k, v in first.checkpoint().items()})
        second.restore(safetensors.torch.load(stored), 1)
        assert second.run_epoch() == pytest.approx(first.run_epoch())
        model = second.model()
        assert model.weights.is_cuda
        accuracy = assess(model, val)[0].accuracy
        save_model(model, tmp_path)
    assert assess(load_model(tmp_path), val)[0].accuracy == pytest.approx(accuracy, abs=0.02)
    assert accuracy > 0.6  # Chance is 0.2.


@pytest.mark.parametrize("origin", ["list", "vocabulary"])
def test_rules_on_regions_with_labels_and_patterns_resume_on_another_device(origin):
    train, config = (
        planted.make_images(60, seed=0),
        recipe("grounded", epochs=2, batch_size=8, discover=1, name_prior=1),
    )
    concepts = planted.phrases(range(4), origin=origin, labels=train.labels())
    sets = {
        "rows": train.rows,
        "classes": tuple(planted.CLASSES),
        "class_vectors": planted.AXES[40:43],
    }
    with simulated_gpu() as gpu:
        first = start_training(TrainingSet(**sets, device=gpu), concepts, config)
        first.run_epoch()
        stored = safetensors.torch.save({k: v.cpu() for k, v in first.checkpoint().items()})
        first.run_epoch()
        expected = pack(first.model()).unpack()
    second = start_training(TrainingSet(**sets, device="cpu"), concepts, config)
    second.restore(safetensors.torch.load(stored), 1)
    second.run_epoch()
    assert expected.patterns
    torch.testing.assert_close(second.model().logits(train.rows), expected.logits(train.rows))
