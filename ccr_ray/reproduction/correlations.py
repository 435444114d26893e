"""Correlations between the concepts, before and after dispersion (Figure 5)."""

from __future__ import annotations

import numpy as np
import torch
from scipy.stats import spearmanr

from ccr_ray.core.errors import InputError
from ccr_ray.io.writing import Row
from ccr_ray.method.dispersion import auto_factor, disperse
from ccr_ray.method.metrics import distances
from ccr_ray.method.tensors import as_tensor
from ccr_ray.report import style
from ccr_ray.reproduction.findings import Claim, Findings
from ccr_ray.reproduction.runs import PaperRuns

_SAMPLE = 1000  # concepts whose pairs are measured and drawn
_SAME_ORDER = 0.9  # Spearman's correlation
_EDGES = np.linspace(-1, 1, 101)


def dispersion(paper: PaperRuns) -> Findings:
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
