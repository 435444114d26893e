import numpy as np
import pytest
import torch

from ccr_ray.reproduction import theory
from ccr_ray.reproduction.theory import Descent


def test_the_draws_follow_the_generative_model():
    rng = np.random.default_rng(0)
    truth, beta = theory.draw(8, 200, rng)
    np.testing.assert_allclose(truth.T @ truth, np.eye(8), atol=1e-12)
    assert (np.count_nonzero(beta, axis=0) == 5).all()
    assert 0.5 <= np.abs(beta[beta != 0]).min() < np.abs(beta).max() <= 1
    # In ten dimensions, a uniform point of a ball lies 10/11 of the way out on average.
    lengths = np.linalg.norm(theory.perturbed(np.zeros((10, 4000)), rng), axis=0)
    assert lengths.max() <= 0.2
    assert lengths.mean() == pytest.approx(0.2 * 10 / 11, rel=0.01)


def test_the_gradient_is_autograds():
    rng = np.random.default_rng(0)
    truth, beta = theory.draw(8, 6, rng)
    start, x = theory.perturbed(truth, rng), truth @ beta
    dictionary, expected = torch.tensor(start, requires_grad=True), 0
    for sample in torch.tensor(x.T):
        kept = (sample @ dictionary).abs().topk(5).indices
        fitted = torch.tensor(truth)[:, kept] @ dictionary[:, kept].T @ sample
        expected += (fitted - sample).square().sum() / 6
    expected.backward()
    loss, gradient = theory.loss_and_gradient(start, truth, x)
    assert loss == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, dictionary.grad, atol=1e-12)


def test_a_rotation_costs_epsilon_squared_for_each_unit_of_turned_energy():
    truth, beta = theory.draw(10, 1, np.random.default_rng(0))
    active = np.flatnonzero(beta)
    loss, _ = theory.loss_and_gradient(theory.rotated(truth, active, 0.3), truth, truth @ beta)
    assert loss == pytest.approx((2 * np.sin(0.15)) ** 2 * np.square(beta[active[:4]]).sum())


def test_the_projection_stops_a_descent_short_of_a_truth_outside_its_ball():
    truth, beta = theory.draw(10, 100, np.random.default_rng(0))
    run = theory.descend(1.3 * truth, truth, truth @ beta, rate=0.1, steps=300, radius=0.1)
    assert run.distances.min() == pytest.approx(0.2, abs=0.01)
    assert run.distances.min() >= 0.2 - 1e-12


def test_every_claim_fails_on_numbers_that_contradict_it():
    stuck = [Descent(1 / np.arange(1.0, 50), np.full(49, 0.01))]
    rotations = theory.Rotations(np.zeros((1, len(theory.EPSILONS))), np.ones((1, 8)))
    claims = theory.claims(dict.fromkeys(theory.CASES, stuck), rotations)
    assert [claim.held for claim in claims] == [False] * 6
