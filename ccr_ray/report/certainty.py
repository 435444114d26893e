"""How sure the report's figures are: their samples, their intervals, and calibration."""

from __future__ import annotations

from dataclasses import dataclass

from ccr_ray.evaluation.shares import Share
from ccr_ray.method.metrics import Metrics, Outcome

_IMAGES_A_BIN, _MOST_BINS = 20, 5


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

    @property
    def is_mostly_labelled(self) -> bool:
        """A few labels may be of the reasons that someone picked out, and then say little."""
        return self.labelled_reasons >= (self.metrics.unlabelled_reasons or 0)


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
