"""The experiments that train variants of CCR, and compare them on validation."""

from __future__ import annotations

from itertools import pairwise

from ccr_ray.comparison.results import TITLES
from ccr_ray.comparison.runner import Rival, Watched
from ccr_ray.core.errors import InputError
from ccr_ray.reproduction.curves import against, over_training
from ccr_ray.reproduction.findings import Claim, Findings
from ccr_ray.reproduction.runs import PaperRuns, curve_rows, gain, mean, more_accurate

IP_OMP_TRIALS = 3  # The paper tunes IP-OMP, and takes label-free CBM as published.
_MUCH = 1.5  # times, for the paper's "substantial" and "significantly"
_LENGTH_FACTORS = (4, 2, 1 / 2, 1 / 5)
_RADII = (0.025, 0.05, 0.1, 0.2, 0.4)
_PAPER_RADIUS = 0.1
_LEVEL = 0.25  # of the gain up to the paper's radius
_CONCEPT_SHARES = (1 / 16, 1 / 4, 1 / 2)


def accuracy(paper: PaperRuns) -> Findings:
    """CCR against its unrefined baseline, IP-OMP and label-free CBM (Figure 2 and Table 1)."""
    k = max(1, round(mean(paper.full, "ael")))
    runs = paper.train(
        {
            "CCR": paper.varied(),
            "Unrefined": paper.varied(lr_concepts=0),
            # At one λ, refinement also lengthens explanations, and length alone buys accuracy.
            "Unrefined, as long": paper.varied(lr_concepts=0, length=k),
        }
    )
    baselines = Rival("ip_omp", k, IP_OMP_TRIALS), Rival("label_free_cbm")
    rivals = paper.train({TITLES[rival.name]: rival for rival in baselines}, seeds=1)
    ccr, unrefined, as_long, pursuit, cbm = (runs | rivals).values()
    claims = [
        more_accurate("At the same λ, refinement raises accuracy.", ccr, unrefined),
        more_accurate("That gain remains at the same explanation length.", ccr, as_long),
        more_accurate("CCR is more accurate than IP-OMP at the same length.", ccr, pursuit),
        more_accurate("CCR is more accurate than label-free CBM.", ccr, cbm),
    ]
    rows = curve_rows("method", runs)
    whole, panels = over_training(runs, ("accuracy", "ael", "aced"))
    for (name, rival), dashes in zip(rivals.items(), ("--", ":"), strict=True):
        rows.append({"method": name, "accuracy": rival[0].accuracy, "ael": rival[0].ael})
        panels[0].axhline(100 * mean(rival, "accuracy"), color="black", ls=dashes, label=name)
    panels[0].legend(fontsize=8)
    return Findings(claims, rows, whole)


def ablation(paper: PaperRuns) -> Findings:
    """CCR in full, without dispersion and without projection (Figure 6)."""
    config = paper.config
    if not config.radius:
        raise InputError("The experiment `ablation` removes the projection. Set a radius above 0.")
    # A target length would derive a new λ for the undispersed concepts, and hide the effect.
    same_cut = {} if config.code == "topk" else {"threshold": paper.full[0].cut}
    runs = paper.train(
        {
            "Full": paper.varied(),
            "No dispersion": paper.varied(dispersion=1, **same_cut),
            "No projection": paper.varied(radius=None),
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


def threshold(paper: PaperRuns) -> Findings:
    """The config's λ, and those that start from longer and shorter explanations (Figure 7)."""
    count = len(paper.runner.problem.concepts.names)
    if paper.config.code == "topk" or count < 3:
        raise InputError(
            "The experiment `threshold` varies λ. Give 3 or more concepts, and do not set "
            "`code=topk`."
        )
    own = paper.config.length or max(1, round(paper.full[0].curve[0].ael))
    lengths = {min(max(1, round(own * factor)), count - 1) for factor in _LENGTH_FACTORS}
    variants = {n: paper.varied(length=n) for n in lengths} | {own: paper.varied()}
    trained = paper.train(variants)
    runs = {seeds[0].cut: seeds for seeds in sorted(trained.values(), key=lambda s: s[0].cut)}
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


def radius(paper: PaperRuns) -> Findings:
    """ρ from 0, which is the unrefined model, upwards (Figure 8)."""
    variants = {0.0: paper.varied(lr_concepts=0)} | {r: paper.varied(radius=r) for r in _RADII}
    runs = paper.train(variants)
    fixed, usual, widest = runs[0.0], runs[_PAPER_RADIUS], runs[_RADII[-1]]
    early, late = gain(usual, fixed), gain(widest, usual)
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


def richness(paper: PaperRuns) -> Findings:
    """Random subsets of the concepts, at the same λ or target length (Appendix D.5)."""
    count = len(paper.runner.problem.concepts.names)
    sizes = sorted({max(1, round(count * share)) for share in _CONCEPT_SHARES} - {count})
    runs = paper.train({n: Watched(paper.config, n) for n in sizes} | {count: paper.varied()})
    fewest = min(runs)
    claim = f"A richer concept set is more accurate: all {count:,} beat a random {fewest:,}."
    whole, panels = against("Concepts", runs, ("accuracy", "ael"))
    for panel in panels:
        panel.set_xscale("log")
        panel.set_xticks(list(runs), [f"{n:,}" for n in runs])
        panel.minorticks_off()
    claims = [more_accurate(claim, runs[count], runs[fewest])]
    return Findings(claims, curve_rows("concepts", runs, last=True), whole)
