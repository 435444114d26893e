"""The paper's experiments on a user's data. All are scored on validation images."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from scipy.stats import spearmanr

from ccr_ray.baselines.ip_omp import direct_pursuit
from ccr_ray.comparison.results import TITLES
from ccr_ray.comparison.runner import Rival, Run, timed
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Problem
from ccr_ray.io.writing import Row
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.dispersion import auto_factor, disperse
from ccr_ray.method.metrics import distances
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training import fit, start_training
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.report import style
from ccr_ray.reproduction.findings import Claim, Findings, against, over_epochs
from ccr_ray.reproduction.runs import PaperRuns, Watched, gain, mean, more_accurate

_IP_OMP_TRIALS = 3  # The paper tunes IP-OMP, and takes label-free CBM as published.
_MUCH = 1.5  # times, for the paper's "substantial" and "significantly"
_LENGTH_FACTORS = (4, 2, 1 / 2, 1 / 5)
_RADII = (0.025, 0.05, 0.1, 0.2, 0.4)
_PAPER_RADIUS = 0.1
_LEVEL = 0.25  # of the gain up to the paper's radius
_CONCEPT_SHARES = (1 / 16, 1 / 4, 1 / 2)
_SAMPLE = 1000  # concepts whose pairs are measured and drawn
_SAME_ORDER = 0.9  # Spearman's correlation
_EDGES = np.linspace(-1, 1, 101)
_SPEED_UP = 10
_LONGEST, _SHORTER = 50, 5  # The paper compares k = 50 with k = 10.
_DIRECT_IMAGES = 3


def accuracy(paper: PaperRuns) -> Findings:
    """CCR against its unrefined baseline, IP-OMP and label-free CBM (Figure 2 and Table 1)."""
    k = max(1, round(mean(paper.full, "ael")))
    variants = {"CCR": paper.varied(), "Unrefined": paper.varied(lr_concepts=0)}
    # At one λ, refinement also lengthens explanations, and length alone raises accuracy.
    runs = paper.train(variants | {"Unrefined, as long": paper.varied(lr_concepts=0, length=k)})
    baselines = Rival("ip_omp", k, _IP_OMP_TRIALS), Rival("label_free_cbm")
    rivals = paper.train({TITLES[rival.name]: rival for rival in baselines}, seeds=1)
    ccr, unrefined, as_long, pursuit, cbm = (runs | rivals).values()
    claims = [
        more_accurate("At the same λ, refinement raises accuracy.", ccr, unrefined),
        more_accurate("That gain remains at the same explanation length.", ccr, as_long),
        more_accurate("CCR is more accurate than IP-OMP at the same length.", ccr, pursuit),
        more_accurate("CCR is more accurate than label-free CBM.", ccr, cbm),
    ]
    found = over_epochs(claims, runs, "method", panels=3)
    panel = found.figure.axes[0]
    for (name, rival), dashes in zip(rivals.items(), ("--", ":"), strict=True):
        found.rows.append({"method": name, "accuracy": rival[0].accuracy, "ael": rival[0].ael})
        panel.axhline(100 * mean(rival, "accuracy"), color="black", ls=dashes, label=name)
    panel.legend(fontsize=8)
    return found


def ablation(paper: PaperRuns) -> Findings:
    """CCR in full, without dispersion and without projection (Figure 6)."""
    config = paper.config
    if not config.radius:
        raise InputError("The experiment `ablation` removes the projection. Set a radius above 0.")
    # A target length would derive a new λ for the undispersed concepts, and hide the effect.
    same_cut = {} if config.code == "topk" else {"threshold": paper.full[0].cut}
    variants = {"Full": paper.varied(), "No dispersion": paper.varied(dispersion=1, **same_cut)}
    runs = paper.train(variants | {"No projection": paper.varied(radius=None)})
    full, undispersed, unbound = runs.values()
    lengths = mean(undispersed, "ael"), mean(full, "ael")
    farthest = mean(unbound, "max_deviation")
    claims = [
        more_accurate("Without dispersion, accuracy rises.", undispersed, full),
        Claim(
            "Without dispersion, explanations are much longer.",
            lengths[0] > _MUCH * lengths[1],
            f"{lengths[0]:,.1f} against {lengths[1]:,.1f} concepts per image (needs {_MUCH}×).",
        ),
        more_accurate("Without projection, accuracy rises.", unbound, full),
        Claim(
            "Without projection, concepts drift far from where they started.",
            farthest > _MUCH * config.radius,
            f"The farthest moves {farthest:.3f} (needs {_MUCH} times ρ = {config.radius:g}); the "
            f"mean is {mean(unbound, 'aced'):.3f} against {mean(full, 'aced'):.3f}.",
        ),
    ]
    found = over_epochs(claims, runs, "variant", panels=4)
    if max(lengths) > 10 * min(lengths) > 0:
        found.figure.axes[1].set_yscale("log")
    return found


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
            "concepts per image (needs each below the last).",
        ),
        more_accurate(
            "The lowest λ is more accurate than the highest.", runs[lowest], runs[highest]
        ),
    ]
    return against(claims, runs, "threshold", "Threshold, λ", panels=2)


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
            f"{mean(widest, 'ael'):.1f} concepts per image at ρ = {_RADII[-1]}, against "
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
    return against(claims, runs, "radius", "Radius, ρ", panels=4)


def richness(paper: PaperRuns) -> Findings:
    """Random subsets of the concepts, at the same λ or target length (Appendix D.5)."""
    count = len(paper.runner.problem.concepts.names)
    sizes = sorted({max(1, round(count * share)) for share in _CONCEPT_SHARES} - {count})
    runs = paper.train({n: Watched(paper.config, n) for n in sizes} | {count: paper.varied()})
    fewest = min(runs)
    claim = f"A richer concept set is more accurate: all {count:,} beat a random {fewest:,}."
    claims = [more_accurate(claim, runs[count], runs[fewest])]
    found = against(claims, runs, "concepts", "Concepts", panels=2)
    for panel in found.figure.axes:
        panel.set_xscale("log")
        panel.set_xticks(list(runs), [f"{n:,}" for n in runs])
        panel.minorticks_off()
    return found


def dispersion(paper: PaperRuns) -> Findings:
    """Correlations between the concepts, before and after dispersion (Figure 5)."""
    texts = as_tensor(paper.runner.problem.concepts.vectors)
    if len(texts) < 3:
        raise InputError("The experiment `dispersion` compares pairs. Give 3 or more concepts.")
    asked = paper.config.dispersion
    factor = auto_factor(texts) if asked == "auto" else asked
    anchors = disperse(texts, factor)
    sample = torch.linspace(0, len(texts) - 1, min(len(texts), _SAMPLE)).round().long()
    matrices = {
        name: (vectors[sample] @ vectors[sample].T).clamp(-1, 1).numpy()
        for name, vectors in (("before", texts), ("after", anchors))
    }
    pairs = {name: cosines[np.triu_indices(len(sample), 1)] for name, cosines in matrices.items()}
    before, after = (float(np.abs(cosines).mean()) for cosines in pairs.values())
    order = float(spearmanr(*pairs.values()).statistic)
    claims = [
        Claim(
            "Dispersion makes the concepts less correlated.",
            after < before,
            f"At r = {factor:.2f} the mean |cosine| of a pair goes from {before:.2f} to "
            f"{after:.2f}, and a concept moves {distances(anchors, texts).mean():.2f} on average.",
        ),
        Claim(
            "Dispersion keeps the concepts' relative positions.",
            order >= _SAME_ORDER,
            f"The pairs' cosines before and after have a rank correlation of {order:.3f} "
            f"(needs {_SAME_ORDER}).",
        ),
    ]

    counts = {name: np.histogram(cosines, _EDGES)[0] for name, cosines in pairs.items()}
    rows: list[Row] = [
        {"cosine_from": round(low, 2), "cosine_to": round(high, 2)}
        | {"pairs_before": old, "pairs_after": new}
        for low, high, old, new in zip(_EDGES[:-1], _EDGES[1:], *counts.values(), strict=True)
    ]
    whole, (*maps, spread) = style.figure(1, 3, size=(3.8, 3.3))
    lowest = min(0.0, *(cosines.min() for cosines in pairs.values()))
    for panel, (name, cosines), colour in zip(maps, matrices.items(), style.PALETTE, strict=False):
        image = panel.imshow(cosines, cmap=style.RAMP, vmin=lowest, vmax=1)
        panel.set(title=name.capitalize(), xlabel="Concept")
        panel.grid(False)
        spread.stairs(counts[name], _EDGES, color=colour, label=name, fill=name == "before")
    whole.colorbar(image, ax=maps, label="Cosine", shrink=0.8)
    spread.set(xlabel="Cosine", ylabel="Pairs", xlim=(lowest - 0.05, 1))
    spread.legend()
    return Findings(claims, rows, whole)


def runtime(paper: PaperRuns) -> Findings:
    """Training time against IP-OMP's, and what a shorter IP-OMP code costs (Section 4.1)."""
    ccr = paper.train({0: paper.varied()}, seeds=1)[0][0]
    k = min(max(1, round(ccr.ael or 0)), _LONGEST)
    job = partial(_time_all, config=paper.config, k=k, seed=ccr.seed)
    ((seconds, direct, batched, short),) = paper.runner.run([job])
    runs = {"CCR": replace(ccr, seconds=seconds), "IP-OMP, direct, extrapolated": direct}
    runs |= {"IP-OMP, batched": batched, "IP-OMP, batched, shorter": short}
    claims = [
        Claim(
            f"CCR trains {_SPEED_UP} times faster than IP-OMP, when that is {how}.",
            rival.seconds >= _SPEED_UP * seconds,
            f"{seconds:,.1f} s against {rival.seconds:,.1f} s at k = {rival.ael:.0f}{note}.",
        )
        for rival, how, note in (
            (direct, "run an image at a time", f", extrapolated from {_DIRECT_IMAGES} images"),
            (batched, "batched through the Gram matrix", ""),
        )
    ]
    loss = gain([batched], [short])
    claims.append(
        Claim(
            "A shorter code makes IP-OMP faster, at a cost in accuracy.",
            short.seconds < batched.seconds and loss.low > 0,
            f"k = {short.ael:.0f} takes {short.seconds:,.1f} s, and k = {batched.ael:.0f} is more "
            f"accurate by {loss} points (needs the interval above 0).",
        )
    )
    rows: list[Row] = [
        {"method": name, "seconds": run.seconds, "ael": run.ael, "accuracy": run.accuracy}
        for name, run in runs.items()
    ]
    whole, (panel,) = style.figure(size=(7, 2.6))
    labels = [f"{name} ({run.ael:.0f} concepts)" for name, run in runs.items()]
    bars = panel.barh(labels, [run.seconds for run in runs.values()], color=style.BLUE, log=True)
    panel.bar_label(bars, fmt="{:,.1f}", padding=3)
    panel.invert_yaxis()
    panel.margins(x=0.15)
    panel.set_xlabel("Training, seconds")
    return Findings(claims, rows, whole)


def _time_all(
    data: TrainingSet, problem: Problem, *, config: TrainConfig, k: int, seed: int
) -> tuple[float, Run, Run, Run]:
    """In one job, so that every method has the same cores and none runs beside another."""
    start_training(data, problem.concepts, config).run_epoch()  # Compiling is not training.
    _, seconds = timed(fit, data, problem.concepts, config, seed=seed)
    batched, short = (
        Rival("ip_omp", length, _IP_OMP_TRIALS).train(data, problem, seed)
        for length in (k, max(1, round(k / _SHORTER)))
    )
    texts = as_tensor(problem.concepts.vectors).to(data.device)
    each = min(timed(direct_pursuit, texts, image, k)[1] for image in data.x[:_DIRECT_IMAGES])
    return seconds, replace(batched, seconds=each * len(data), outcome=None), batched, short
