"""How sure a share is, of pictures that are right or of reasons that are true."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

from ccr_ray.evaluation.bootstrap import CONFIDENCE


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
