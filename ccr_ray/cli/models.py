"""`ccr train`, and the commands that use a saved model."""

from __future__ import annotations

from typing import Annotated

from ccr_ray.cli import describe, flags
from ccr_ray.cli.commands import command
from ccr_ray.cli.flags import flag

_ABSTAIN = "Give no prediction if the top class's probability is under P."
_RECIPE = (
    "The kind of model. `grounded`: a few concepts per class, each found in a part of the image. "
    "`rules`: the same, with one embedding of the whole image. `default`: every class uses every "
    "concept. `paper`: the settings of the CCR paper. If left out, it is `grounded` for images and "
    "for stores with regions. For other embeddings it is `default` with --concepts, and otherwise "
    "`rules`."
)
_UNSEEN = (
    "train, val, test or all. Default: the test split, or else all images, without those that the "
    "model was trained on."
)
AbstainBelow = Annotated[float, flag("--abstain-below P", _ABSTAIN)]


@command(describe.training, *flags.TRAINING)
def train(
    data: flags.Data,
    out: Annotated[str, flag("--out DIR", "The folder for the model.")],
    concepts: flags.ConceptFile = None,
    recipe: Annotated[str | None, flag("--recipe NAME", _RECIPE)] = None,
    settings: flags.Settings = None,
    concept_labels: flags.ConceptLabels = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Train one model.

    It does not start Ray if DATA is already embedded.
    """


@command(describe.rules)
def rules(model: flags.Model) -> None:
    """Print each class's rule: its concepts and weights."""


@command(
    lambda r: f"Images predicted: {r.rows:,}. The predictions are in {r.out}", *flags.EMBEDDING
)
def predict(
    model: flags.Model,
    data: flags.Data,
    out: Annotated[str, flag("--out FILE", "A .csv, .jsonl or .parquet file.")],
    split: Annotated[str, flag("--split NAME", "train, val, test or all.")] = "all",
    abstain_below: AbstainBelow = 0.0,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write a prediction for each image."""


@command(describe.evaluation, *flags.JUDGING)
def evaluate(
    model: flags.Model,
    data: flags.Data,
    split: Annotated[str | None, flag("--split NAME", _UNSEEN)] = None,
    concept_labels: flags.ConceptLabels = None,
) -> None:
    """Measure a model on labelled images."""
