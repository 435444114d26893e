"""`ccr compare`, `ccr reproduce` and `ccr audit`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ccr_ray.cli import flags
from ccr_ray.cli.commands import command
from ccr_ray.cli.flags import flag
from ccr_ray.cli.output import table
from ccr_ray.core.budgets import SEEDS, TRIALS

if TYPE_CHECKING:
    from ccr_ray.comparison.results import Comparison
    from ccr_ray.workflows.audit import AuditResult
    from ccr_ray.workflows.reproduce import Reproduction

Seeds = Annotated[
    int, flag("--seeds", "How many times to train each model, with seeds from --seed up.")
]


def _describe_comparison(result: Comparison) -> str:
    from ccr_ray.comparison.tables import cells, notes

    headings, *rows = cells(result)
    run = [f"MLflow run: {result.mlflow_run_id}"] if result.mlflow_run_id else []
    return "\n".join([table(headings, rows), "", *notes(result), "", *result.files, *run])


def _describe_reproduction(result: Reproduction) -> str:
    lines = [
        f"{'Held' if claim.held else 'Not held':<10}{claim.claim}\n{'':<10}{claim.evidence}"
        for claim in result.claims
    ]
    if params := result.params:
        sparsity = f"length {params.length}" if params.length else f"threshold {params.threshold}"
        lines.append(
            f"\nValidation scores, with {sparsity} and lr_concepts {params.lr_concepts:g}."
        )
    return "\n".join([*lines, "", *result.files])


def _describe_audit(result: AuditResult) -> str:
    s, suspects = result.summary, [c for c in result.concepts if c.in_use and c.doubts]
    lines = [f"{s.suspect:,} of the {s.in_use:,} concepts that the model uses are suspect."]
    lines += [f"  {c.concept}: {' '.join(d.why for d in c.doubts)}" for c in suspects[:20]]
    lines += [f"  and {len(suspects) - 20:,} more"] * (len(suspects) > 20)
    if s.scored:
        lines.append(
            f"Training took the mean AUROC from {s.auroc_before:.3f} to {s.auroc_after:.3f} (1 is "
            f"best), over the {s.scored:,} concepts with labels in {result.images:,} validation "
            "images."
        )
    else:
        lines.append("Give --concept-labels to find the concepts that are often wrong.")
    return "\n".join([*lines, f"Next, open {result.file} to see every concept."])


@command(_describe_comparison, *flags.TRAINING)
def compare(
    data: flags.Data,
    out: flags.Out,
    max_concepts: Annotated[
        float,
        flag("--max-concepts K", "Limit CCR to K concepts per image on average."),
    ],
    concepts: flags.ConceptFile = None,
    max_drift: Annotated[
        float | None,
        flag(
            "--max-drift D",
            "Limit the mean distance of CCR's concepts from their phrases. Default: 0.3 in "
            "the spaces grounded and rules, and otherwise 0.1.",
        ),
    ] = None,
    space: Annotated[
        str | None,
        flag("--space NAME|FILE", "CCR's search space, as for `ccr tune`."),
    ] = None,
    seeds: Seeds = SEEDS,
    trials: Annotated[
        int, flag("--trials", "How many settings each method tries on validation.")
    ] = TRIALS,
    model: Annotated[
        str | None,
        flag(
            "--model MODEL",
            "Also test this saved model, unchanged. All methods then use its splits, and by "
            "default its concepts. DATA needs a test split.",
        ),
    ] = None,
    concept_labels: flags.ConceptLabels = None,
    tracking_uri: flags.TrackingUri = None,
) -> None:
    """Compare CCR with its baselines.

    The baselines are IP-OMP, label-free CBM, a linear probe, zero-shot, and CCR with the paper's
    settings, with untrained concepts, and with random vectors in place of the phrases.
    --concept-labels adds a supervised concept bottleneck, and each method's true reasons.
    """


@command(_describe_reproduction, *flags.TRAINING)
def reproduce(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="Without DATA: theory (the paper's theorems) or presence (whether listed "
            "concepts are in drawn scenes). With DATA: accuracy (against the baselines), "
            "dispersion (spreading the concepts apart), ablation (without dispersion, or "
            "without the bound on drift), threshold, radius and richness (varying the "
            "score threshold, that bound, and the number of concepts), cases (single "
            "images' explanations), runtime, or `all` for every one that takes DATA.",
        ),
    ],
    out: flags.Out,
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="Images, a store or an .npz file.")
    ] = None,
    concepts: Annotated[
        str | None, flag("--concepts FILE", "Concept phrases, or their .npz.")
    ] = None,
    seeds: Seeds = SEEDS,
    settings: flags.Settings = None,
) -> None:
    """Run an experiment of the CCR paper, and check its claims."""


@command(_describe_audit, *flags.EMBEDDING, "blank_means_no")
def audit(
    model: flags.Model,
    data: flags.Data,
    out: flags.Out,
    concept_labels: flags.ConceptLabels = None,
) -> None:
    """Check that concepts still match their phrases.

    It uses the validation images of the model's own training.
    """
