"""`ccr demo`: the whole flow on the bundled sample of Fashion-MNIST."""

from __future__ import annotations

import dataclasses
from typing import Any

from ccr_ray.core.options import REGIONS_ENCODER, DataOptions, SweepOptions
from ccr_ray.data.sample import unpack_sample
from ccr_ray.embedding.encoders.specs import LITE
from ccr_ray.io.storage import Location, Where
from ccr_ray.sweep.info import HEADER, SweepInfo
from ccr_ray.sweep.summary import TuneResult
from ccr_ray.workflows.tune import tune

# A looser cut than the recipe's. In 28 grey pixels, few of a garment's parts are clearly seen.
_FALSE_ALARMS = 0.05


def demo(
    *,
    out: Where = "ccr-demo",
    trials: int = 8,
    options: DataOptions | None = None,
    sweep: SweepOptions | None = None,
) -> TuneResult:
    """Unpack the sample into `out`, as class folders and a concept list, and sweep there."""
    options, folder = options or DataOptions(), Location.of(out)
    encoder, space = REGIONS_ENCODER, "grounded"
    if options.encoder == LITE:  # Its regions are too weak to find a phrase in.
        space = "rules"
    settings: dict[str, Any] = {"false_alarms": _FALSE_ALARMS} if space == "grounded" else {}
    if (folder / HEADER).is_file():  # A demo that is under way keeps its own images and settings.
        earlier = SweepInfo.read(folder)
        encoder, space = earlier.encoder.spec or encoder, earlier.space.recipe
        settings = earlier.space.fixed
    else:
        unpack_sample(folder)
    return tune(
        folder / "images",
        concepts=folder / "concepts.txt",
        out=folder,
        space=space,
        trials=trials,
        settings=settings,
        options=dataclasses.replace(options, encoder=options.encoder or encoder),
        sweep=sweep,
    )
