"""The fast trainers against the plain one, and what every trainer must keep true."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from ccr_ray.method.assessment import assess
from ccr_ray.method.config import recipe
from ccr_ray.method.dense_training import DenseTraining
from ccr_ray.method.epochs import DivergedError
from ccr_ray.method.training import fit
from tests.synthetic import task

DATA, CONCEPTS, VAL = task(concepts=150)
SHORT = {"epochs": 3, "min_batches": 4, "batch_size": 50, "precision": "float32"}
CONFIGS = {
    "paper": recipe("paper", length=8, lr_concepts=0.05, **SHORT),
    "abs": recipe("paper", code="abs_threshold", length=8, center=True, radius=None, **SHORT),
    "hard topk": recipe("paper", code="topk", length=8, class_weights="balanced", **SHORT),
    "default": recipe(length=4, lr_concepts=0.01, **SHORT),
    "default, dropout": recipe(length=4, dropout=0.3, synthetic=0.5, **SHORT),
    "every concept": recipe(length=500, **SHORT),
}
FAST = ["sparse", "graph"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def after_steps(config, trainer, steps, data=DATA):
    training = DenseTraining(data, CONCEPTS, config.updated({"trainer": trainer}), seed=1)
    loss = training.trainer.run(
        training.setup.batches.draws(0)[:steps], training.schedule()[:steps]
    )
    return training, loss.item()


@pytest.mark.parametrize("trainer", FAST)
@pytest.mark.parametrize("name", CONFIGS)
def test_gradients_and_loss_equal_autograd(name, trainer):
    # After one step of SGD, a momentum is the gradient itself.
    config = CONFIGS[name].updated({"optimizer": "sgd"})
    (plain, plain_loss), (fast, fast_loss) = (after_steps(config, t, 1) for t in ("plain", trainer))
    assert fast_loss == pytest.approx(plain_loss, rel=1e-5)
    assert plain.state.momenta.concepts.abs().max() > 0
    for expected, got in zip(plain.state.momenta, fast.state.momenta, strict=True):
        assert (got - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize("trainer", FAST)
@pytest.mark.parametrize("name", CONFIGS)
def test_parameters_follow_the_plain_trainer(name, trainer):
    plain, fast = (after_steps(CONFIGS[name], t, 4)[0] for t in ("plain", trainer))
    for expected, got in zip(plain.state.parameters, fast.state.parameters, strict=True):
        assert (got - expected).norm() <= 2e-4 * expected.norm()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["paper", "default"])
def test_sparse_gradients_equal_autograd_on_rows_wider_than_a_block(name, precision):
    data, concepts, _ = task(classes=71, concepts=150, dim=100)
    config = CONFIGS[name].updated({"optimizer": "sgd", "precision": precision})
    plain, fast = (
        DenseTraining(data, concepts, config.updated({"trainer": t})) for t in ("plain", "sparse")
    )
    for training in (plain, fast):
        training.trainer.run(training.setup.batches.draws(0)[:1], training.schedule()[:1])
    # In bfloat16, autograd rounds the backward product too, and the kernels do not.
    tolerance = 1e-4 if precision == "float32" else 1e-2
    for expected, got in zip(plain.state.momenta, fast.state.momenta, strict=True):
        assert (got - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("name", ["paper", "abs", "hard topk"])
def test_sparse_codes_equal_dense_codes(name):
    config = CONFIGS[name].updated({"dropout": 0})
    start = DenseTraining(DATA, CONCEPTS, config, seed=1)
    x = start.setup.batches.batch(start.setup.batches.draws(0)[0]).x
    codes = after_steps(config, "sparse", 1)[0].trainer.codes
    dense = np.zeros((len(x), len(CONCEPTS.names)), np.float32)
    for b, count in enumerate(codes.counts):
        dense[b, codes.concepts[b, :count]] = (codes.scores * codes.slopes)[b, :count]
    np.testing.assert_allclose(dense, start.setup.coder(x @ start.setup.anchors.T), atol=1e-6)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("trainer", FAST)
@pytest.mark.parametrize("name", ["paper", "default"])
def test_final_accuracy_matches_the_plain_trainer(name, trainer, precision):
    data, concepts, val = task(sizes=(200, 1000), noise=1.8)
    config = CONFIGS[name].updated({"epochs": 20})
    plain = assess(fit(data, concepts, config.updated({"trainer": "plain"})), val)[0]
    fast = fit(data, concepts, config.updated({"trainer": trainer, "precision": precision}))
    assert plain.accuracy > 0.5
    assert assess(fast, val)[0].accuracy == pytest.approx(plain.accuracy, abs=0.02)


@settings(max_examples=40)
@given(
    trainer=st.sampled_from(["plain", *FAST]),
    name=st.sampled_from(["paper", "default"]),
    precision=st.sampled_from(["float32", "bfloat16"]),
    radius=st.sampled_from([1e-7, 1e-5, 1e-3, 0.1, 0.7, 1.9]),
    rate=st.sampled_from([1e-3, 1.0, 100.0]),
)
def test_no_concept_leaves_its_ball(trainer, name, precision, radius, rate):
    changes = {"trainer": trainer, "precision": precision, "radius": radius, "lr_concepts": rate}
    training = DenseTraining(DATA, CONCEPTS, CONFIGS[name].updated(changes))
    training.run_epoch()
    for vectors in (training.state.parameters.concepts, training.model().concept_vectors):
        assert (vectors.double() - training.setup.anchors).norm(dim=1).max() <= radius
        torch.testing.assert_close(vectors.norm(dim=1), torch.ones(len(vectors)))


@pytest.mark.parametrize("trainer", ["plain", *FAST])
@pytest.mark.parametrize("frozen", [{"radius": 0}, {"lr_concepts": 0}])
def test_frozen_concepts_do_not_move(trainer, frozen):
    model = fit(DATA, CONCEPTS, CONFIGS["paper"].updated({"trainer": trainer, **frozen}))
    assert torch.equal(model.concept_vectors, model.anchors)
    assert assess(model, VAL)[0].aced == 0


@pytest.mark.parametrize("trainer", ["plain", *FAST])
@pytest.mark.parametrize("name", ["default, dropout"])
def test_a_seed_repeats_and_a_checkpoint_continues_exactly(name, trainer):
    config = CONFIGS[name].updated({"trainer": trainer})
    first, second = (DenseTraining(DATA, CONCEPTS, config, seed=5) for _ in range(2))
    first.run_epoch()
    second.restore(first.state.tensors(), first.epochs_done)
    while not second.finished:
        second.run_epoch()
    assert torch.equal(second.model().weights, fit(DATA, CONCEPTS, config, seed=5).weights)
    assert not torch.equal(second.model().weights, fit(DATA, CONCEPTS, config, seed=6).weights)


@pytest.mark.parametrize("trainer", ["plain", *FAST])
@pytest.mark.parametrize("name", ["paper", "default"])
def test_divergence_is_an_error(name, trainer):
    config = CONFIGS[name].updated({"trainer": trainer, "lr_head": 1e30, "weight_decay": 1})
    with pytest.raises(DivergedError, match="lr_head"):
        fit(DATA, CONCEPTS, config)


@pytest.mark.parametrize("name", CONFIGS)
def test_the_graph_step_never_needs_a_value_on_the_host(name):
    training = DenseTraining(DATA, CONCEPTS, CONFIGS[name].updated({"trainer": "graph"}))
    draws, schedule, seen = training.setup.batches.draws(0), training.schedule(), set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.add(op)
            return op(*args, **(kwargs or {}))

    with Watch():
        training.trainer.run(draws, schedule)
    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    # Indexing has a dynamic shape only with a boolean mask, and the step indexes with integers.
    waiting = {op for op in seen if waits & set(op.tags)} - {torch.ops.aten.index.Tensor}
    assert torch.ops.aten.mm.default in seen
    assert not waiting


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("name", CONFIGS)
def test_the_captured_graph_follows_the_plain_trainer(name):
    data = task("cuda", concepts=150)[0]
    plain, fast = (after_steps(CONFIGS[name], t, 4, data)[0] for t in ("plain", "graph"))
    for expected, got in zip(plain.state.parameters, fast.state.parameters, strict=True):
        assert (got - expected).norm() <= 1e-3 * expected.norm()


@pytest.mark.gpu
@needs_gpu
def test_an_epoch_on_a_gpu_does_not_synchronise_and_keeps_the_bound():
    training = DenseTraining(task("cuda", concepts=150)[0], CONCEPTS, recipe(lr_concepts=0.01))
    draws, schedule = training.setup.batches.draws(0), training.schedule().cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        training.trainer.run(draws, schedule)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert 0.05 < assess(training.model(), VAL)[0].max_deviation <= 0.1
