"""One setting at a time: λ (Figure 7), ρ (Figure 8) and the number of concepts (Appendix D.5)."""

from __future__ import annotations

from itertools import pairwise

from ccr_ray.core.errors import InputError
from ccr_ray.reproduction.curves import against
from ccr_ray.reproduction.findings import Claim, Findings
from ccr_ray.reproduction.runs import (
    PaperRuns,
    Variant,
    curve_rows,
    gain,
    mean,
    more_accurate,
)

_LENGTH_FACTORS = (4, 2, 1, 1 / 2, 1 / 5)
_RADII = (0.0, 0.025, 0.05, 0.1, 0.2, 0.4)
_PAPER_RADIUS = 0.1
_LEVEL = 0.25  # of the gain up to the paper's radius
_CONCEPT_SHARES = (1 / 16, 1 / 4, 1 / 2)


def threshold(trainings: PaperRuns) -> Findings:
    """λ does not transfer between encoders, so its values come from target lengths."""
    config, count = trainings.config, len(trainings.problem.concepts.names)
    if config.code == "topk" or config.length is None or count < 3:
        raise InputError(
            "The experiment `threshold` derives its values of λ from `length`. Give 3 or more "
            "concepts, and set neither `threshold` nor `code=topk`."
        )
    lengths = {min(max(1, round(config.length * factor)), count - 1) for factor in _LENGTH_FACTORS}
    variants = [trainings.varied(length=length) for length in sorted(lengths, reverse=True)]
    runs = trainings.train({trainings.cut(variant.config): variant for variant in variants})
    measured = [mean(seeds, "ael") for seeds in runs.values()]
    lowest, highest = min(runs), max(runs)
    claims = [
        Claim(
            "A higher λ gives shorter explanations.",
            len(measured) > 1 and all(longer > shorter for longer, shorter in pairwise(measured)),
            f"From λ = {lowest:.3f} to {highest:.3f}: {', '.join(f'{n:.1f}' for n in measured)} "
            "concepts an image (needs each below the last).",
        ),
        more_accurate(
            "The lowest λ is more accurate than the highest.", runs[lowest], runs[highest]
        ),
    ]
    whole, _ = against("Threshold, λ", runs, ("accuracy", "ael"))
    return Findings(claims, curve_rows("threshold", runs, last=True), whole)


def radius(trainings: PaperRuns) -> Findings:
    # A radius of 0 is the unrefined model, which `accuracy` also trains.
    variants = {
        r: trainings.varied(radius=r) if r else trainings.varied(lr_concepts=0) for r in _RADII
    }
    runs = trainings.train(variants)
    fixed, paper, widest = runs[0.0], runs[_PAPER_RADIUS], runs[_RADII[-1]]
    early, late = gain(paper, fixed), gain(widest, paper)
    claims = [
        more_accurate(f"A radius of {_RADII[-1]} is more accurate than none.", widest, fixed),
        Claim(
            "A larger radius also gives shorter explanations.",
            mean(widest, "ael") < mean(fixed, "ael"),
            f"{mean(widest, 'ael'):.1f} concepts an image at ρ = {_RADII[-1]}, against "
            f"{mean(fixed, 'ael'):.1f} at 0.",
        ),
        Claim(
            f"The gain levels off above ρ = {_PAPER_RADIUS}.",
            early.low > 0 and late.mean < _LEVEL * early.mean,
            f"{early} points up to it and {late} beyond (needs a clear gain, then under "
            f"{_LEVEL:.0%} as much). At ρ = {_RADII[-1]} the farthest concept moves "
            f"{mean(widest, 'max_deviation'):.3f}.",
        ),
    ]
    whole, _ = against("Radius, ρ", runs, ("accuracy", "ael", "aced", "max_deviation"))
    return Findings(claims, curve_rows("radius", runs, last=True), whole)


def richness(trainings: PaperRuns) -> Findings:
    """Random subsets of the concepts, at the same target length."""
    count = len(trainings.problem.concepts.names)
    sizes = sorted({max(1, round(count * share)) for share in _CONCEPT_SHARES} - {count})
    runs = trainings.train(
        {n: Variant(trainings.config, n) for n in sizes} | {count: trainings.varied()}
    )
    fewest = min(runs)
    claim = f"A richer concept set is more accurate: all {count:,} beat a random {fewest:,}."
    whole, panels = against("Concepts", runs, ("accuracy", "ael"))
    for panel in panels:
        panel.set_xscale("log")
        panel.set_xticks(list(runs), [f"{n:,}" for n in runs])
        panel.minorticks_off()
    claims = [more_accurate(claim, runs[count], runs[fewest])]
    return Findings(claims, curve_rows("concepts", runs, last=True), whole)
