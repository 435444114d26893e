"""Do a model's reasons mean its predictions? Both measures need only `Outcome.reasons`."""

from __future__ import annotations

import torch
from torch import Tensor

from ccr_ray.core.problem import References
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.tensors import as_tensor, chunks


def relevance(outcome: Outcome, references: References) -> float | None:
    """The share of all reasons that the key lists for the predicted class."""
    if (
        references.key is None
        or outcome.reasons is None
        or not (given := outcome.reasons >= 0).any()
    ):
        return None
    listed = _rows(as_tensor(references.key), outcome.reasons, outcome.predictions[:, None])
    return listed[given].double().mean().item()


def readability(outcome: Outcome, references: References) -> float | None:
    """The share of images for which a reader who sees only the reasons names the prediction."""
    if (
        references.reader_phrases is None
        or references.reader_classes is None
        or outcome.reasons is None
    ):
        return None
    phrases, classes = as_tensor(references.reader_phrases), as_tensor(references.reader_classes)
    named = []
    for part in chunks(len(outcome.reasons)):
        reasons = outcome.reasons[part]
        read = _rows(phrases, reasons).sum(dim=1)
        guesses = (read @ classes.T).argmax(dim=1)
        named.append((guesses == outcome.predictions[part]) & (reasons >= 0).any(dim=1))
    return torch.cat(named).double().mean().item()


def _rows(table: Tensor, reasons: Tensor, *columns: Tensor) -> Tensor:
    """Zeros stand for no reason, and for a concept past the table's, such as a discovered one."""
    listed = (reasons >= 0) & (reasons < len(table))
    values = table[(reasons * listed, *columns)]
    return values * (listed if columns else listed[..., None])
