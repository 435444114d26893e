"""IP-OMP: a linear head on a sparse code (Chattopadhyay, Pilgrim and Vidal, NeurIPS 2023).

With P projecting away from the concepts chosen so far, it chooses the concept that maximises
|⟨P t_i, P x⟩| / (‖P t_i‖·‖P x‖), k times. The code is the least-squares fit of x on those.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ccr_ray.baselines.classifier import Classifier, Settings, log_grid
from ccr_ray.baselines.head import fit_head
from ccr_ray.core.concepts import Concepts
from ccr_ray.method.tensors import as_tensor, chunks
from ccr_ray.method.training_set import TrainingSet

# A unit vector with less squared length than this left lies in the span of the chosen concepts.
_SPANNED = 1e-10
_WORKSPACE = {"cpu": 2**20}  # numbers held for a chunk of images: on a CPU, what a cache holds
_GPU_WORKSPACE = 2**27
_GRAM_CONCEPTS = 8192  # with more, the Gram matrix passes 512 MB and its rows are made as needed


class IpOmp:
    def __init__(self, data: TrainingSet, concepts: Concepts, k: int) -> None:
        self._data, self._names = data, concepts.names
        texts = as_tensor(concepts.vectors).to(data.device, torch.float32)
        pursuit = Pursuit(texts, k)
        self._codes, self._encode = pursuit(data.x), _Encode(texts, pursuit.k)

    def candidates(self, count: int) -> list[Settings]:
        strengths = log_grid(1e-3 / len(self._data), 1 / len(self._data), count)
        return [{"k": self._encode.k, "strength": strength} for strength in strengths]

    def fit(self, settings: Settings, seed: int) -> Classifier:
        head = fit_head(
            lambda rows: self._codes.matrix(len(self._names), rows),
            self._data.y,
            len(self._data.classes),
            strength=settings["strength"] or 0.0,
            l1_share=settings.get("l1_share") or 0.0,
            seed=seed,
        )
        return Classifier(self._encode, head, self._names)


class _Encode(nn.Module):
    def __init__(self, texts: Tensor, k: int) -> None:
        super().__init__()
        self.texts, self.k = nn.Buffer(texts), k

    def forward(self, x: Tensor) -> Tensor:
        return Pursuit(self.texts, self.k)(x).matrix(len(self.texts))


@dataclass(frozen=True)
class SparseCodes:
    """Images x k, in the order chosen. An image that needed fewer than k ends in zero values."""

    chosen: Tensor
    values: Tensor

    def matrix(self, concepts: int, rows: Tensor | slice = slice(None)) -> Tensor:
        """The codes of `rows` as a sparse matrix, images x concepts."""
        chosen = self.chosen[rows]
        images = torch.arange(len(chosen), device=chosen.device).repeat_interleave(chosen.shape[1])
        places, shape = torch.stack([images, chosen.flatten()]), (len(chosen), concepts)
        values = self.values[rows].flatten()
        return torch.sparse_coo_tensor(places, values, shape, check_invariants=False)


class Pursuit:
    """Many images at once, through the Gram matrix. Float64, so that near ties fall as they do."""

    def __init__(self, concepts: Tensor, k: int) -> None:
        self.k = min(k, *concepts.shape)
        self._concepts = concepts = concepts.double()
        self._lengths = concepts.square().sum(dim=1)
        self._gram = concepts @ concepts.T if len(concepts) <= _GRAM_CONCEPTS else None

    def __call__(self, x: Tensor) -> SparseCodes:
        workspace = _WORKSPACE.get(x.device.type, _GPU_WORKSPACE)
        codes = SparseCodes(
            x.new_empty(len(x), self.k, dtype=torch.int64),
            x.new_empty(len(x), self.k, dtype=torch.float32),
        )
        for part in chunks(len(x), max(16, workspace // (self.k * len(self._concepts)))):
            codes.chosen[part], codes.values[part] = self._encode(x[part].double())
        return codes

    def _encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        count, k = len(x), self.k
        correlations = x @ self._concepts.T  # ⟨P t_i, P x⟩
        left = self._lengths.repeat(count, 1)  # ‖P t_i‖², and infinite once t_i is spanned
        unexplained = x.square().sum(dim=1, keepdim=True)  # ‖P x‖², the same for every i
        # Gram-Schmidt turns the chosen concepts into unit vectors q_s. Only products are kept.
        basis = x.new_empty(count, k, len(self._concepts))  # ⟨q_s, t_i⟩
        along = x.new_empty(count, k, 1)  # ⟨q_s, x⟩
        chosen = x.new_empty(count, k, dtype=torch.int64)
        triangle = x.new_zeros(count, k, k)  # R, where the chosen concepts are Q·R
        for step in range(k):
            merit, best = correlations.square().div_(left).max(dim=1, keepdim=True)
            useful = (merit > 0) & (unexplained > _SPANNED)
            length = torch.where(useful, left.gather(1, best).sqrt(), 1)
            earlier = basis[:, :step].gather(2, best[:, None].expand(-1, step, 1))
            # On CUDA, a product over one term goes to Triton, which needs a C compiler.
            known = earlier * basis[:, :1] if step == 1 else earlier.mT @ basis[:, :step]
            row = self._gram_rows(best[:, 0]).sub_(known[:, 0])
            basis[:, step] = row.mul_(useful / length)
            along[:, step] = part = correlations.gather(1, best) * useful / length
            chosen[:, step] = best[:, 0]
            triangle[:, :step, step], triangle[:, step, step] = earlier[:, :, 0], length[:, 0]
            correlations.addcmul_(row, part, value=-1)
            unexplained -= part.square()
            torch.threshold_(left.addcmul_(row, row, value=-1), _SPANNED, torch.inf)
        return chosen, torch.linalg.solve_triangular(triangle, along, upper=True)[:, :, 0]

    def _gram_rows(self, rows: Tensor) -> Tensor:
        if self._gram is None:
            return self._concepts[rows] @ self._concepts.T
        return self._gram.index_select(0, rows)


def direct_pursuit(concepts: Tensor, x: Tensor, k: int) -> tuple[list[int], Tensor]:
    """One image's chosen concepts and their values, as the formula reads: `Pursuit`'s oracle."""
    concepts, x = concepts.double(), x.double()
    identity = torch.eye(len(x), dtype=x.dtype, device=x.device)
    chosen: list[int] = []
    for _ in range(k):
        span = concepts[chosen].T
        away = identity - span @ torch.linalg.pinv(span)
        rest, residual = concepts @ away, away @ x
        open_ = rest.square().sum(dim=1) > _SPANNED
        if not open_.any() or residual.square().sum() <= _SPANNED:
            break
        cosines = (rest @ residual).abs() / (rest.norm(dim=1) * residual.norm())
        chosen.append(int(torch.where(open_, cosines, -1).argmax()))
    return chosen, torch.linalg.pinv(concepts[chosen].T) @ x
