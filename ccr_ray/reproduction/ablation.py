"""CCR in full, without dispersion and without projection (Figure 6)."""

from __future__ import annotations

from ccr_ray.core.errors import InputError
from ccr_ray.reproduction.curves import over_training
from ccr_ray.reproduction.findings import Claim, Findings
from ccr_ray.reproduction.runs import PaperRuns, curve_rows, mean, more_accurate

_MUCH = 1.5  # times, for the paper's "substantial" and "significantly"


def ablation(trainings: PaperRuns) -> Findings:
    config = trainings.config
    if not config.radius:
        raise InputError("The experiment `ablation` removes the projection. Set a radius above 0.")
    # A target length would derive a new λ for the undispersed concepts, and hide the effect.
    same_cut = {} if config.code == "topk" else {"threshold": trainings.cut(config)}
    runs = trainings.train(
        {
            "Full": trainings.varied(),
            "No dispersion": trainings.varied(dispersion=1, **same_cut),
            "No projection": trainings.varied(radius=None),
        }
    )
    full, undispersed, unbound = runs.values()
    lengths = mean(undispersed, "ael"), mean(full, "ael")
    farthest = mean(unbound, "max_deviation")
    claims = [
        more_accurate("Without dispersion, accuracy rises.", undispersed, full),
        Claim(
            "Without dispersion, explanations are much longer.",
            lengths[0] > _MUCH * lengths[1],
            f"{lengths[0]:,.1f} concepts an image against {lengths[1]:,.1f} (needs {_MUCH} times).",
        ),
        more_accurate("Without projection, accuracy rises.", unbound, full),
        Claim(
            "Without projection, concepts drift far from where they started.",
            farthest > _MUCH * config.radius,
            f"The farthest moves {farthest:.3f} (needs {_MUCH} times ρ = {config.radius:g}); the "
            f"mean is {mean(unbound, 'aced'):.3f} against {mean(full, 'aced'):.3f}.",
        ),
    ]
    whole, panels = over_training(runs, ("accuracy", "ael", "aced", "max_deviation"))
    panels[0].legend(fontsize=8)
    if min(lengths) > 0 and max(lengths) > 10 * min(lengths):
        panels[1].set_yscale("log")
    return Findings(claims, curve_rows("variant", runs), whole)
