"""How sure a share is, of predictions that are right or of reasons that are true."""

from __future__ import annotations

from dataclasses import dataclass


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
        from scipy.stats import binomtest  # It imports slowly.

        low, high = binomtest(round(value * images), images).proportion_ci(method="wilson")
        return cls(value, images, float(low), float(high))
