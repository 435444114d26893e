"""`ccr compare`, `ccr reproduce` and `ccr audit`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ccr_ray.cli import flags
from ccr_ray.cli.output import present, table
from ccr_ray.core.budgets import MAX_DRIFT, SEEDS, TRIALS
from ccr_ray.core.options import DataOptions

if TYPE_CHECKING:
    from ccr_ray.experiments.comparison.results import Comparison
    from ccr_ray.workflows.audit import AuditResult
    from ccr_ray.workflows.reproduce import Reproduction

Seeds = Annotated[
    int, Option("--seeds", help="How many times to train each model, with seeds from --seed up.")
]


@flags.with_data_flags(*flags.TRAINING)
def compare(
    data: flags.Data,
    out: flags.Out,
    max_concepts: Annotated[
        float, Option("--max-concepts", metavar="K", help="The most concepts an image, on average.")
    ],
    concepts: flags.ConceptFile = None,
    max_drift: Annotated[
        float, Option("--max-drift", metavar="D", help="How far refinement may move a concept.")
    ] = MAX_DRIFT,
    space: Annotated[
        str,
        Option(
            "--space",
            metavar="NAME|FILE",
            help="CCR's search space: default, rules or a YAML file.",
        ),
    ] = "default",
    seeds: Seeds = SEEDS,
    trials: Annotated[
        int, Option("--trials", help="Settings that each method tries on validation.")
    ] = TRIALS,
    tracking_uri: flags.TrackingUri = None,
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Compare CCR with its baselines, and with itself on random directions for concepts."""
    from ccr_ray.workflows import compare as workflow

    present(
        lambda: workflow.compare(
            data,
            concepts=concepts,
            out=out,
            max_concepts=max_concepts,
            max_drift=max_drift,
            space=space,
            seeds=seeds,
            trials=trials,
            options=options,
            tracking_uri=tracking_uri,
        ),
        _describe_comparison,
        as_json,
    )


@flags.with_data_flags(*flags.TRAINING)
def reproduce(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="Without DATA: theory or presence. With DATA: accuracy, dispersion, ablation, "
            "threshold, radius, "
            "richness, cases, runtime, or all of these.",
        ),
    ],
    out: flags.Out,
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="Images, a store or an .npz file.")
    ] = None,
    concepts: Annotated[
        str | None, Option("--concepts", metavar="FILE", help="Concept phrases, or their .npz.")
    ] = None,
    seeds: Seeds = SEEDS,
    settings: flags.Settings = None,
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Run one of the paper's experiments, and judge its claims from the numbers."""
    changes = flags.pairs(settings)
    from ccr_ray.workflows import reproduce as workflow

    present(
        lambda: workflow.reproduce(
            name, data, concepts=concepts, out=out, seeds=seeds, settings=changes, options=options
        ),
        _describe_reproduction,
        as_json,
    )


@flags.with_data_flags(*flags.EMBEDDING, "seed", "val_fraction")
def audit(
    model: Annotated[str, Argument(metavar="MODEL", help="A model's folder.")],
    data: flags.Data,
    out: flags.Out,
    concept_labels: Annotated[
        str | None,
        Option(
            "--concept-labels",
            metavar="FILE",
            help="A table of which images show which concepts, to score the concepts against.",
        ),
    ] = None,
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Check on the validation images whether a model's concepts still mean their words.

    The validation images are the model's own: --seed and --val-fraction do not change them.
    """
    from ccr_ray.workflows import audit as workflow

    present(
        lambda: workflow.audit(
            model, data, out=out, concept_labels=concept_labels, options=options
        ),
        _describe_audit,
        as_json,
    )


def _describe_comparison(result: Comparison) -> str:
    from ccr_ray.experiments.comparison.summary_table import COLUMNS, cells, notes

    run = [f"MLflow run: {result.mlflow_run_id}"] if result.mlflow_run_id else []
    return "\n".join([table(COLUMNS, cells(result)), "", *notes(result), "", *result.files, *run])


def _describe_reproduction(result: Reproduction) -> str:
    lines = [
        f"{'Held' if claim.held else 'Not held':<10}{claim.claim}\n{'':<10}{claim.evidence}"
        for claim in result.claims
    ]
    if params := result.params:
        sparsity = f"length {params.length}" if params.length else f"threshold {params.threshold}"
        lines.append(f"\nOn validation, from {sparsity} and lr_concepts {params.lr_concepts:g}.")
    return "\n".join([*lines, "", *result.files])


def _describe_audit(result: AuditResult) -> str:
    s = result.summary
    rows = [
        ("Nearer to another phrase than to their own", f"{s.lost_phrase:,}"),
        ("In use", f"{s.in_use:,}"),
        ("In use but never active (needs 100 images)", f"{s.dead:,}"),
        ("Near duplicates", f"{s.near_duplicates:,}"),
        ("Only a class name", f"{s.class_names:,}"),
    ]
    if s.top_images_changed is not None:
        rows.append(("Top images that changed", f"{s.top_images_changed:.0%}"))
    if s.scored:
        precision = f"{s.average_precision_before:.3f} to {s.average_precision_after:.3f}"
        rows += [
            ("Scored against labels", f"{s.scored:,}"),
            ("AUROC, before and after", f"{s.auroc_before:.3f} to {s.auroc_after:.3f}"),
            ("Average precision", precision),
        ]
    heading = (f"Concepts, on {result.images:,} images", f"{s.concepts:,}")
    return f"{table(heading, rows)}\n\n{result.file}"
