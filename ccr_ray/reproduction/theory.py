"""Theorems 2.6, 3.3 and 3.4 and the rank-deficient case (the paper's Figure 4).

They are stated in a generative model. Its matrices are d x n, as in the paper.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ccr_ray.baselines.ip_omp import Pursuit
from ccr_ray.io.writing import Row
from ccr_ray.report import style
from ccr_ray.reproduction.findings import Claim, Findings

Matrix = NDArray[np.float64]

DIM, ACTIVE = 10, 5  # d and k
RADIUS = 0.2  # ρ
SMALLEST, LARGEST = 0.5, 1.0  # γ and Γ
_ZERO_LOSS = 1e-10
_RECOVERED, _FAR = 1e-4, 0.05  # distances from the truth, which starts up to 0.2 away
_STRAIGHT = 0.99  # R² of log loss against the step
_ROUNDING = 1e-24  # a loss below this is only rounding error
_ROW_EVERY = 10
# tan θ < γ/Γ, as the theorem requires.
_ANGLES = np.arctan(SMALLEST / LARGEST) * np.geomspace(0.01, 0.95, 8)
EPSILONS = 2 * np.sin(_ANGLES / 2)
# Rotating pairs leaves one of an odd number of columns unchanged, hence k − 1.
_BOUND = (ACTIVE - 1) * EPSILONS**2 * SMALLEST**2


@dataclass(frozen=True)
class Descent:
    """Before each step, and after the last."""

    losses: Matrix
    distances: Matrix  # the largest distance of a column from its truth


class Case(NamedTuple):
    concepts: int
    samples: int
    rate: float
    steps: int


CASES = {
    "one sample": Case(8, 1, 0.01, 1000),
    "rank-deficient": Case(8, 100, 0.1, 2000),
    "full rank": Case(10, 100, 0.1, 2000),
}


@dataclass(frozen=True)
class Rotations:
    """Losses, seeds x EPSILONS."""

    unrefined: Matrix
    refined: Matrix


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


def theory(seeds: Sequence[int]) -> Findings:
    descents = {name: [_descent(case, seed) for seed in seeds] for name, case in CASES.items()}
    rotations = Rotations(*np.stack([_rotation_losses(seed) for seed in seeds], axis=1))
    rows: list[Row] = [
        {"case": "rotation", "seed": seed, "epsilon": epsilon, "loss": loss, "refined_loss": after}
        for seed, *losses in zip(seeds, rotations.unrefined, rotations.refined, strict=True)
        for epsilon, loss, after in zip(EPSILONS, *losses, strict=True)
    ]
    rows += [
        {"case": name, "seed": seed, "step": step}
        | {"loss": run.losses[step], "distance": run.distances[step]}
        for name, runs in descents.items()
        for seed, run in zip(seeds, runs, strict=True)
        for step in range(0, len(run.losses), _ROW_EVERY)
    ]
    return Findings(claims(descents, rotations), rows, _plot(descents, rotations))


def claims(descents: dict[str, list[Descent]], rotations: Rotations) -> list[Claim]:
    """Each must hold for every seed."""
    loss = {name: max(run.losses[-1] for run in runs) for name, runs in descents.items()}
    ends = {name: [run.distances[-1] for run in runs] for name, runs in descents.items()}
    straightness = min(_straightness(run.losses) for run in descents["one sample"])
    ratio = (rotations.unrefined / _BOUND).min()

    def distance(name: str) -> str:
        return f"{min(ends[name]):.2g} to {max(ends[name]):.2g} from the truth"

    def final(name: str) -> str:
        return f"final loss at most {loss[name]:.1e} (needs under {_ZERO_LOSS:g})"

    return [
        Claim(
            "Theorem 2.6: with concepts that are ε off, IP-OMP's loss is of order k·ε²·γ².",
            bool(ratio >= 1),
            f"The loss is at least {ratio:.2f} times (k − 1)·ε²·γ² (needs 1).",
        ),
        Claim(
            "Refinement within ρ = ε removes that loss.",
            bool(rotations.refined.max() < _ZERO_LOSS),
            f"At most {rotations.refined.max():.1e} is left (needs under {_ZERO_LOSS:g}).",
        ),
        Claim(
            "Theorem 3.3: on one sample the loss converges linearly to zero.",
            bool(loss["one sample"] < _ZERO_LOSS and straightness >= _STRAIGHT),
            f"R² of log loss on the step {straightness:.4f} (needs {_STRAIGHT}); "
            f"{final('one sample')}.",
        ),
        Claim(
            "One sample does not recover the true concepts.",
            bool(min(ends["one sample"]) > _FAR),
            f"They end {distance('one sample')} (needs over {_FAR}).",
        ),
        Claim(
            "With a rank-deficient truth the loss vanishes, yet the concepts are not recovered.",
            bool(loss["rank-deficient"] < _ZERO_LOSS and min(ends["rank-deficient"]) > _FAR),
            f"They end {distance('rank-deficient')} (needs over {_FAR}); "
            f"{final('rank-deficient')}.",
        ),
        Claim(
            "Theorem 3.4: at full rank the loss vanishes and the concepts are recovered.",
            bool(loss["full rank"] < _ZERO_LOSS and max(ends["full rank"]) < _RECOVERED),
            f"They end {distance('full rank')} (needs under {_RECOVERED:g}); {final('full rank')}.",
        ),
    ]


def _descent(case: Case, seed: int) -> Descent:
    rng = np.random.default_rng(seed)
    truth, beta = draw(case.concepts, case.samples, rng)
    start = perturbed(truth, rng)
    return descend(start, truth, truth @ beta, rate=case.rate, steps=case.steps)


def _rotation_losses(seed: int) -> Matrix:
    """For each ε, IP-OMP's loss and the loss after refinement."""
    truth, beta = draw(DIM, 1, np.random.default_rng(seed))
    x, losses = truth @ beta, []
    for angle, epsilon in zip(_ANGLES, EPSILONS, strict=True):
        turned = rotated(truth, np.flatnonzero(beta), angle)
        code = Pursuit(torch.from_numpy(turned.T), ACTIVE)(torch.from_numpy(x.T))
        fitted = truth[:, code.chosen[0].numpy()] @ code.values[0].numpy()
        refined = descend(turned, truth, x, rate=0.05, steps=200, radius=epsilon)
        losses.append((np.square(fitted - x[:, 0]).sum(), refined.losses[-1]))
    return np.array(losses).T


def _straightness(losses: Matrix) -> float:
    logs = np.log(losses[losses > _ROUNDING])
    return float(np.corrcoef(np.arange(len(logs)), logs)[0, 1] ** 2) if np.ptp(logs) else 0.0


def _plot(descents: dict[str, list[Descent]], rotations: Rotations) -> Figure:
    whole, (turned, losses, distances) = style.figure(1, 3, size=(3.9, 3.3))
    turned.loglog(EPSILONS, rotations.unrefined.T, color=style.BLUE, linewidth=0.8)
    turned.loglog(EPSILONS, _BOUND, "--", color="black", label="(k − 1)·ε²·γ²")
    turned.set(title="Theorem 2.6", xlabel="Error of the concepts, ε", ylabel="IP-OMP's loss")
    turned.legend()
    looks = zip(descents.items(), style.PALETTE, ("-", "--", ":"), strict=False)
    for (name, runs), colour, dashes in looks:
        for at, run in enumerate(runs):
            look = {"color": colour, "linestyle": dashes, "lw": 1, "label": None if at else name}
            losses.semilogy(np.maximum(run.losses, 1e-32), **look)
            distances.semilogy(run.distances, **look)
    losses.set(title="Theorems 3.3 and 3.4", xlabel="Step", ylabel="Loss")
    distances.set(title="Recovery", xlabel="Step", ylabel="Largest distance from the truth")
    distances.legend()
    return whole
