"""`ccr train`, and the commands that use a saved model."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from ccr_ray.cli import describe, flags
from ccr_ray.cli.commands import command
from ccr_ray.cli.evaluation import describe_evaluation

Model = Annotated[
    str,
    Argument(
        metavar="MODEL", help="A model's folder, or a sweep's folder to use its chosen model."
    ),
]
Split = Annotated[
    str | None,
    Option(
        "--split",
        help="train, val, test or all. Default: test if DATA has a test split, and "
        "otherwise all images, training ones included.",
    ),
]


@command(describe.training, *flags.TRAINING)
def train(
    data: flags.Data,
    out: Annotated[str, Option("--out", metavar="DIR", help="The folder for the model.")],
    concepts: flags.ConceptFile = None,
    recipe: Annotated[
        str | None,
        Option(
            "--recipe",
            metavar="NAME",
            help="The kind of model. `grounded`: a few concepts per class, each found in a part "
            "of the image. `rules`: the same on pooled embeddings. `default`: every class weighs "
            "every concept. `paper`: the settings of the CCR paper. If left out, it is `grounded` "
            "for images and for stores with regions. For pooled embeddings it is `default` with "
            "--concepts, and otherwise `rules`.",
        ),
    ] = None,
    settings: flags.Settings = None,
    concept_labels: flags.ConceptLabels = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Train one model.

    It starts no Ray when DATA is already embedded.
    """


@command(describe.rules)
def rules(model: Model) -> None:
    """Print each class's rule: its concepts and weights."""


@command(lambda r: f"Wrote {r.rows:,} predictions to {r.out}", *flags.EMBEDDING)
def predict(
    model: Model,
    data: flags.Data,
    out: Annotated[str, Option("--out", metavar="FILE", help="A .csv, .jsonl or .parquet file.")],
    split: Annotated[str, Option("--split", help="train, val, test or all.")] = "all",
    abstain_below: Annotated[
        float,
        Option(
            "--abstain-below",
            metavar="P",
            help="Leave the prediction empty where its probability is under P.",
        ),
    ] = 0.0,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write a prediction for each image."""


@command(describe_evaluation, *flags.JUDGING)
def evaluate(
    model: Model,
    data: flags.Data,
    split: Annotated[
        str | None,
        Option(
            "--split",
            help="train, val, test or all. Default: the test split, or else all images, without "
            "those that the model learned from.",
        ),
    ] = None,
    concept_labels: flags.ConceptLabels = None,
) -> None:
    """Measure a model on labelled images."""
