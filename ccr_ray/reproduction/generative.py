"""The generative model in which the paper's theorems are stated. Matrices are d x n, as there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

DIM, ACTIVE = 10, 5  # d and k
RADIUS = 0.2  # ρ
SMALLEST, LARGEST = 0.5, 1.0  # γ and Γ

Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class Descent:
    """Before each step, and after the last."""

    losses: Matrix
    distances: Matrix  # the largest distance of a column from its truth


def draw(concepts: int, samples: int, rng: np.random.Generator) -> tuple[Matrix, Matrix]:
    """D*, with orthonormal columns, and k-sparse β (concepts x samples). The inputs are D*β."""
    truth = np.linalg.qr(rng.standard_normal((DIM, concepts)))[0]
    shape = (concepts, samples)
    active = rng.random(shape).argsort(axis=0) < ACTIVE
    return truth, active * rng.choice([-1, 1], shape) * rng.uniform(SMALLEST, LARGEST, shape)


def perturbed(truth: Matrix, rng: np.random.Generator) -> Matrix:
    """Each column moved to a uniform point of the ball of radius ρ around it."""
    directions = rng.standard_normal(truth.shape)
    lengths = RADIUS * rng.random(truth.shape[1]) ** (1 / DIM)
    return truth + directions * lengths / np.linalg.norm(directions, axis=0)


def rotated(truth: Matrix, active: NDArray[np.int64], angle: float) -> Matrix:
    """Theorem 2.6's dictionary: pairs of the `active` columns, each turned within its plane."""
    first, second = active[: len(active) // 2 * 2].reshape(2, -1)
    turned, cosine, sine = truth.copy(), np.cos(angle), np.sin(angle)
    turned[:, first] = cosine * truth[:, first] + sine * truth[:, second]
    turned[:, second] = cosine * truth[:, second] - sine * truth[:, first]
    return turned


def loss_and_gradient(dictionary: Matrix, truth: Matrix, x: Matrix) -> tuple[float, Matrix]:
    """The mean ‖D*_S D_Sᵀx − x‖², where S holds each input's k largest |⟨d_i, x⟩|."""
    scores = dictionary.T @ x
    kept = (-np.abs(scores)).argsort(axis=0).argsort(axis=0) < ACTIVE
    residuals = truth @ (kept * scores) - x
    gradient = 2 * x @ (kept * (truth.T @ residuals)).T
    return float(np.square(residuals).sum() / x.shape[1]), gradient / x.shape[1]


def descend(
    start: Matrix, truth: Matrix, x: Matrix, *, rate: float, steps: int, radius: float = RADIUS
) -> Descent:
    """Gradient steps, each followed by a projection of every column onto its ball."""
    dictionary, history = start, np.empty((2, steps + 1))
    for step in range(steps + 1):
        loss, gradient = loss_and_gradient(dictionary, truth, x)
        history[:, step] = loss, np.linalg.norm(dictionary - truth, axis=0).max()
        shift = dictionary - rate * gradient - start
        dictionary = start + shift * radius / np.maximum(np.linalg.norm(shift, axis=0), radius)
    return Descent(*history)
