"""`ccr demo`: the whole flow on the bundled sample of Fashion-MNIST."""

from __future__ import annotations

from dataclasses import replace

from ccr_ray.core.options import DataOptions, SweepOptions
from ccr_ray.data.sample import unpack_sample
from ccr_ray.embedding.encoders.specs import LITE
from ccr_ray.io.storage import Location, Where
from ccr_ray.sweep.folder import HEADER, SweepInfo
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
    options, folder, space = options or DataOptions(), Location.of(out), None
    if (folder / HEADER).is_file():  # A resumed demo keeps its images and settings.
        options = replace(options, encoder=options.encoder or SweepInfo.read(folder).encoder.spec)
    else:
        space = "rules" if options.encoder == LITE else None  # lite's regions are too weak.
        unpack_sample(folder)
    return tune(
        folder / "images",
        concepts=folder / "concepts.txt",
        out=folder,
        space=space,
        trials=trials,
        options=options,
        sweep=sweep,
    )
