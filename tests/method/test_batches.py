import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from ccr_ray.core.problem import Rows
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import recipe
from ccr_ray.method.dense_training import DenseTraining
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from tests.synthetic import task

DATA, CONCEPTS, VAL = task(sizes=(1000, 500), noise=1.8)


def batches(**changes):
    return DenseTraining(DATA, CONCEPTS, recipe("paper", trainer="plain", **changes)).setup.batches


def subset(rows):
    return TrainingSet(Rows(DATA.x.numpy()[rows], DATA.y.numpy()[rows], rows), DATA.classes)


def test_an_epoch_sees_every_image_in_a_new_order():
    first, second = (batches(batch_size=64).draws(epoch)[:, 0].flatten() for epoch in (0, 1))
    assert len(first) == 1024
    assert sorted(first[:1000].tolist()) == list(range(1000))
    assert not torch.equal(first, second)


def test_dropout_keeps_its_share_and_the_mean():
    source = batches(dropout=0.2, batch_size=1000)
    masks = source.dropout_masks(source.batch(source.draws(0)[0]))
    assert set(masks.unique().tolist()) == {0, 1.25}
    assert masks.mean().item() == pytest.approx(1, abs=0.02)


def test_the_teacher_is_linear_discriminant_analysis():
    x, y = DATA.x.float().numpy(), DATA.y.numpy()
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3).fit(x, y).predict(VAL.x)
    teacher = DATA.gaussians
    ours = (torch.tensor(VAL.x).float() - DATA.mean) @ teacher.weights + teacher.bias
    assert (ours.argmax(dim=1).numpy() == theirs).mean() > 0.98


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("most_tabulated", [0, 2000])
def test_a_synthetic_image_gets_the_teachers_answer_for_it(center, most_tabulated, monkeypatch):
    monkeypatch.setattr("ccr_ray.method.batches._MOST_TABULATED", most_tabulated)
    source = batches(synthetic=0.5, center=center)
    batch, teacher = source.batch(source.draws(0)[0]), DATA.gaussians
    centred = batch.x[:50] + source.mean - DATA.mean
    answers = ((centred @ teacher.weights + teacher.bias) / 4).softmax(dim=1)
    torch.testing.assert_close(batch.targets[:50], answers, atol=1e-5, rtol=0)
    assert set(batch.targets[50:].unique().tolist()) == {0, 1}


def test_balanced_weights_lift_the_rare_classes():
    y = DATA.y.numpy()
    skewed = subset(np.flatnonzero((y == 0) | (np.arange(len(y)) < 50)))
    config = recipe("paper", length=20, epochs=40)
    scores = {
        weights: assess(fit(skewed, CONCEPTS, config.updated({"class_weights": weights})), VAL)[0]
        for weights in ("none", "balanced")
    }
    assert scores["balanced"].balanced_accuracy > scores["none"].balanced_accuracy + 0.05


def test_one_image_a_class_and_a_class_with_none_still_train():
    model = fit(subset(np.arange(4)), CONCEPTS, recipe(epochs=2))
    assert model.logits(DATA.x[:4]).argmax(dim=1).tolist() == [0, 1, 2, 3]
