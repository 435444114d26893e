"""`ccr demo`: the whole flow on the bundled sample of Fashion-MNIST."""

from __future__ import annotations

import dataclasses

from ccr_ray.core.options import REGIONS_ENCODER, DataOptions, SweepOptions
from ccr_ray.data.sample import unpack_sample
from ccr_ray.embedding.encoders.specs import LITE
from ccr_ray.io.storage import Location, Where
from ccr_ray.sweep.info import HEADER, SweepInfo
from ccr_ray.sweep.summary import TuneResult
from ccr_ray.workflows.tune import tune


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
    if (folder / HEADER).is_file():  # A demo that is under way keeps its own images and settings.
        earlier = SweepInfo.read(folder)
        encoder, space = earlier.encoder.spec or encoder, earlier.space.recipe
    else:
        unpack_sample(folder)
    return tune(
        folder / "images",
        concepts=folder / "concepts.txt",
        out=folder,
        space=space,
        trials=trials,
        options=dataclasses.replace(options, encoder=options.encoder or encoder),
        sweep=sweep,
    )
