"""How sure the report's figures are: their samples, their intervals, and calibration."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

from ccr_ray.evaluation.bootstrap import CONFIDENCE
from ccr_ray.method.metrics import Metrics, Outcome

_IMAGES_A_BIN, _MOST_BINS = 20, 5


@dataclass(frozen=True)
class Share:
    """A share of some images, with its 95% Wilson interval."""

    value: float
    images: int
    low: float
    high: float

    @classmethod
    def of(cls, value: float, images: int) -> Share:
        """
        >>> share = Share.of(1.0, 20)
        >>> round(share.low, 3), round(share.high, 3)
        (0.839, 1.0)
        """
        pull = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) ** 2 / images
        middle = (value + pull / 2) / (1 + pull)
        reach = math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
        return cls(value, images, max(0.0, middle - reach), min(1.0, middle + reach))


@dataclass(frozen=True)
class Sample:
    """Some images, and the chosen model's figures on them."""

    name: str
    images: int
    metrics: Metrics

    @property
    def accuracy(self) -> Share:
        return Share.of(self.metrics.accuracy, self.images)

    @property
    def labelled_reasons(self) -> int:
        reasons = round((self.metrics.reasons_per_image or 0) * self.images)
        return reasons - (self.metrics.unlabelled_reasons or 0)


def reliability(outcome: Outcome) -> list[tuple[float, Share]]:
    """The mean stated probability and the share that is right, in bins of equal count."""
    assert outcome.confidences is not None
    bins = min(_MOST_BINS, max(1, len(outcome.labels) // _IMAGES_A_BIN))
    return [
        (
            outcome.confidences[rows].mean().item(),
            Share.of(outcome.correct[rows].double().mean().item(), len(rows)),
        )
        for rows in outcome.confidences.argsort().tensor_split(bins)
    ]
