"""`ccr train`, and the commands that use a saved model."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

import ccr_ray
from ccr_ray.cli import describe, flags
from ccr_ray.cli.evaluation import describe_evaluation
from ccr_ray.cli.output import present
from ccr_ray.core.options import DataOptions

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


@flags.with_data_flags(*flags.TRAINING)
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
            "of the picture. `rules`: the same on pooled embeddings. `default`: every class weighs "
            "every concept. `paper`: the settings of "
            "the CCR paper. If left out, it is `default` when you give --concepts, and "
            "otherwise `rules`.",
        ),
    ] = None,
    settings: flags.Settings = None,
    concept_labels: flags.ConceptLabels = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Train one model.

    It starts no Ray when DATA is already embedded.
    """
    present(
        lambda: ccr_ray.train(
            data,
            concepts=concepts,
            out=out,
            recipe=recipe,
            settings=flags.pairs(settings),
            concept_labels=concept_labels,
            options=options,
            overwrite=overwrite,
        ),
        describe.training,
        as_json,
    )


def rules(model: Model, as_json: flags.Json = False) -> None:
    """Print each class's rule: its concepts and weights."""
    present(lambda: ccr_ray.rules(model), describe.rules, as_json)


@flags.with_data_flags(*flags.EMBEDDING)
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
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Write a prediction for each image."""
    present(
        lambda: ccr_ray.predict(
            model,
            data,
            out=out,
            split=split,
            abstain_below=abstain_below,
            overwrite=overwrite,
            options=options,
        ),
        lambda r: f"Wrote {r.rows:,} predictions to {r.out}",
        as_json,
    )


@flags.with_data_flags(*flags.JUDGING)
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
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Measure a model on labelled images."""
    present(
        lambda: ccr_ray.evaluate(
            model, data, split=split, concept_labels=concept_labels, options=options
        ),
        describe_evaluation,
        as_json,
    )
