"""A model that is small enough to work out on paper."""

import dataclasses
import json
import math

import numpy as np
import pytest
import torch
from scipy.special import expit

import ccr_ray
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId, Rows
from ccr_ray.method.assessment import assess
from ccr_ray.method.codes import Activation
from ccr_ray.method.config import recipe
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.method.model import Model
from ccr_ray.method.saved import save_model
from ccr_ray.method.training import fit
from tests.processes import output_of
from tests.synthetic import plain_scores, task

MODEL = Model(
    classes=["cat", "dog"],
    concepts=["whiskers", "a lead"],
    concept_vectors=torch.tensor([[1.0, 0], [0, 1]]),
    anchors=torch.tensor([[0.8, 0.6], [0, 1]]),
    text_vectors=torch.tensor([[0.0, 1], [0, 1]]),
    mean=torch.zeros(2),
    scales=torch.tensor([1.0, 2.0]),
    weights=torch.tensor([[3.0, -1], [0, 2]]),
    bias=torch.tensor([0.0, 0.5]),
    activation=Activation("threshold"),
    **plain_scores(2, cut=0.5),
    params=recipe("paper"),
    seed=0,
    encoder=EncoderId("lite", "abc"),
)
X = np.array([[1, 0], [0.8, 0.6], [-1, 0], [1, 0]])


def test_codes_and_logits_of_any_length_and_type_of_input():
    torch.testing.assert_close(MODEL.codes(X[:3]), torch.tensor([[1, 0], [0.8, 1.2], [0, 0]]))
    expected = torch.tensor([[3, -0.5], [2.4, 2.1], [0, 0.5]])
    for x in (X[:3], 7 * torch.tensor(X[:3]), X[:3].tolist(), X[2::-1][::-1]):
        torch.testing.assert_close(MODEL.logits(x), expected)


def test_every_metric():
    metrics = assess(MODEL, Rows(X.astype(np.float16), np.array([0, 1, 1, 1]), np.arange(4)))[0]
    assert dataclasses.asdict(metrics) == pytest.approx(
        {
            **{"accuracy": 0.5, "balanced_accuracy": (1 + 1 / 3) / 2, "top5_accuracy": 1},
            **{"ael": 1, "asr": 0.5, "empty_rate": 0.25},
            **{"aced": math.sqrt(0.4) / 2, "max_deviation": math.sqrt(0.4)},
            "text_drift": 3 / 4 * math.sqrt(2),  # The moved concept is three of the four firings.
            **{"effective_concepts": 1.5, "absent_classes": 0},
            **{"relevance": None, "readability": None, "key_was_prior": None},
            **dict.fromkeys(["true_reasons", "true_concepts", "within_class_auroc"]),
            **dict.fromkeys(["true_reasons_by_class", "true_concepts_by_class", "concept_f1"]),
            **{"unlabelled_reasons": None, "reasons_per_image": 0.75, "named_share": 1},
            # With fewer images than bins, it is the mean gap of each: right, wrong, right, wrong.
            "calibration_error": np.abs(expit([3.5, 0.3, 0.5, 3.5]) - [1, 0, 1, 0]).mean(),
        },
        abs=1e-3,
    )


def test_an_explanation_accounts_for_the_logit():
    why, empty = explain_embeddings(MODEL, X[1:3], "ab", versus="DOG", without=["whiskers"])
    assert (why.prediction, why.logit, why.bias) == ("cat", pytest.approx(2.4), 0)
    assert [(part.name, part.score, part.weight, part.contribution) for part in why.concepts] == [
        ("whiskers", pytest.approx(0.8), 3, pytest.approx(2.4)),
        ("a lead", pytest.approx(1.2), 0, 0),
    ]
    assert [part.contribution for part in why.versus.concepts] == pytest.approx([3.2, -2.4])
    assert (why.versus.bias, why.versus.margin) == pytest.approx((-0.5, 0.3), abs=1e-6)
    assert (why.without.prediction, why.without.logit) == ("dog", 0)
    assert (empty.concepts, empty.prediction, empty.without.inactive) == ([], "dog", ["whiskers"])


@pytest.mark.parametrize(
    ("x", "message"),
    [([[1, 0, 0]], "images x 2"), ([[1, 0], [0, 0]], "row 1"), ([[math.nan, 1]], "row 0")],
)
def test_bad_embeddings_are_refused(x, message):
    with pytest.raises(InputError, match=message):
        MODEL.logits(x)


@pytest.mark.parametrize("name", ["paper", "default", "rules"])
def test_a_saved_model_gives_the_same_logits(name, tmp_path):
    data, concepts, val = task()
    model = fit(data, concepts, recipe(name, epochs=1, min_batches=3))
    save_model(model, tmp_path)
    loaded = ccr_ray.load_model(tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == [
        "config.json",
        "weights.safetensors",
    ]
    assert torch.equal(loaded.logits(val.x), model.logits(val.x))
    assert (loaded.params, loaded.classes) == (model.params, model.classes)


def test_it_loads_and_trains_with_the_services_absent(tmp_path):
    save_model(MODEL, tmp_path)
    program = """
        import sys
        sys.modules.update(dict.fromkeys(["ray", "optuna", "mlflow", "pyarrow"]))
        import benchmarks.trainer, ccr_ray
        model = ccr_ray.load_model(sys.argv[1])
        print(model.encoder.spec, model.logits([[1.0, 0.0]]).tolist())
    """
    assert output_of(program, tmp_path) == "lite [[3.0, -0.5]]\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 5}, "Upgrade ccr-ray"),
        ({"weights_sha256": "0"}, "cut short"),
        ({"classes": ["cat"]}, "do not match"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(change, message, tmp_path):
    save_model(MODEL, tmp_path)
    file = tmp_path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=message):
        ccr_ray.load_model(tmp_path)
