import dataclasses
import warnings

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cosine_similarity, cross_entropy

from ccr_ray.baselines.classifier import classify
from ccr_ray.baselines.head import fit_head
from ccr_ray.baselines.ip_omp import IpOmp
from ccr_ray.baselines.label_free_cbm import CUTOFF, STRENGTH, LabelFreeCbm
from ccr_ray.baselines.supervised_cbm import SupervisedCbm
from ccr_ray.core.concepts import ConceptLabels, Concepts
from tests import synthetic
from tests.processes import output_of


@pytest.mark.parametrize(("images", "l1_share"), [(300, 0.0), (300, 0.99), (4500, 0.99)])
def test_the_head_reaches_scikit_learns_optimum(images, l1_share):
    data, _, _ = synthetic.task(sizes=(images, 5), noise=2.5)
    x, y, strength = (data.x.float() - data.mean) * 6, data.y, 0.02
    head = fit_head(lambda rows: x[rows], y, 5, strength=strength, l1_share=l1_share)
    with warnings.catch_warnings(action="ignore"):
        theirs = LogisticRegression(
            C=1 / (strength * images), l1_ratio=l1_share, solver="saga", tol=1e-5, max_iter=500
        ).fit(x.numpy(), y.numpy())

    def objective(weights, bias):
        penalty = l1_share * weights.abs().sum() + (1 - l1_share) * weights.square().sum() / 2
        return (cross_entropy(x @ weights + bias, y) + strength * penalty).item()

    best = torch.tensor(theirs.coef_.T), torch.tensor(theirs.intercept_)
    assert objective(head.weights, head.bias) == pytest.approx(objective(*best), rel=2e-3)
    assert head.weights_per_class == pytest.approx(best[0].count_nonzero().item() / 5, abs=1)


def test_sparse_features_give_the_head_that_dense_ones_do():
    x = torch.randn(200, 12, generator=torch.Generator().manual_seed(0)).relu()
    y = x[:, :3].argmax(dim=1)
    dense = fit_head(lambda rows: x[rows], y, 3, strength=0.01)
    sparse = fit_head(lambda rows: x[rows].to_sparse(), y, 3, strength=0.01)
    torch.testing.assert_close(sparse.weights, dense.weights, atol=1e-2, rtol=0)


def test_classifiers_scored_together_score_as_they_do_alone():
    data, concepts, val = synthetic.task(sizes=(100, 2100), noise=2)
    short, long = IpOmp(data, concepts, 1), IpOmp(data, concepts, 3)
    fits = [b.fit({"strength": s}, 0) for b, s in ((short, 1e-4), (long, 1e-4), (long, 10))]
    together = classify(fits, val)
    assert [length for _, length in together] == [1, 3, 3]
    for classifier, (outcome, _) in zip(fits, together, strict=True):
        logits = classifier.head(classifier.features(torch.tensor(val.x)))
        assert torch.equal(outcome.predictions, logits.argmax(dim=1))


def test_the_cutoff_is_on_the_mean_of_a_concepts_five_best_images():
    data, concepts, _ = synthetic.task(sizes=(2500, 5))
    peaks = np.sort(data.x.float().numpy() @ concepts.vectors.T, axis=0)[-5:].mean(axis=0)
    cutoff = float(np.median(peaks))
    assert LabelFreeCbm(data, concepts).kept(cutoff).tolist() == (peaks >= cutoff).tolist()


def test_a_cutoff_that_would_leave_no_concept_is_not_tried():
    data, concepts, _ = synthetic.task()
    away = -data.mean.numpy()[None] / data.mean.norm().item()
    mixed = Concepts(("away", "near"), np.vstack([away, concepts.vectors[:1]]))
    assert LabelFreeCbm(data, mixed).candidates(3)[0] == {"cutoff": CUTOFF, "strength": STRENGTH}
    tried = LabelFreeCbm(data, Concepts(("away",), away)).candidates(3)
    assert [settings["cutoff"] for settings in tried] == [None] * 3


def test_the_cbms_features_are_those_that_the_published_objective_learns():
    data, concepts, _ = synthetic.task(concepts=4, dim=6, noise=2)
    x = data.x.float() - data.mean
    targets = (x @ torch.tensor(concepts.vectors).T) ** 3
    weights = torch.randn(6, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    optimizer = torch.optim.Adam([weights], lr=0.05)
    for _ in range(400):
        optimizer.zero_grad()
        (-cosine_similarity((x @ weights) ** 3, targets, dim=0).sum()).backward()
        optimizer.step()
    learnt = x @ weights.detach()
    cbm = LabelFreeCbm(data, concepts).fit({"cutoff": None, "strength": 1e-5}, 0)
    expected = learnt / learnt.std(dim=0, correction=0)
    torch.testing.assert_close(cbm.features(data.x.float()), expected, atol=0.02, rtol=0)


def test_the_supervised_concepts_are_scikit_learns_on_the_known_labels():
    data, concepts, val = synthetic.task(concepts=3, noise=2)
    x, rng = data.x.double().numpy(), np.random.default_rng(0)
    scores = x @ concepts.vectors.T + 0.1 * rng.normal(size=(200, 3))
    shown, known = scores > scores.mean(axis=0), rng.random((200, 3)) < 0.6
    known[:, 2] &= shown[:, 2]  # It has no noes to learn from.
    labels = ConceptLabels(np.arange(200), concepts.names, shown, known)
    cbm = SupervisedCbm(data, dataclasses.replace(concepts, labels=labels))
    fitted = cbm.fit({"concept_strength": 0.1, "strength": 0.01}, 0)
    assert fitted.concepts == concepts.names[:2]
    ours, spread = (fitted.features(torch.tensor(val.x).float()) + 1) / 2, x.var(0).sum() ** 0.5
    for at, rows in enumerate(known.T[:2]):
        theirs = LogisticRegression(C=10, tol=1e-8).fit(x[rows] / spread, shown[rows, at])
        np.testing.assert_allclose(
            ours[:, at], theirs.predict_proba(val.x / spread)[:, 1], atol=0.01
        )


def test_the_baselines_need_no_ray_optuna_or_mlflow():
    program = """
        import sys
        from ccr_ray.baselines import ip_omp, label_free_cbm, without_concepts
        from ccr_ray.baselines import supervised_cbm
        print(sorted({"ray", "optuna", "mlflow"} & set(sys.modules)))
    """
    assert output_of(program).strip() == "[]"
