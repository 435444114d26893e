"""Warnings about a model's rules, each with what to do about it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import compress

from torch import Tensor

from ccr_ray.core.errors import some
from ccr_ray.method.model import Model
from ccr_ray.method.rules.candidates import class_mask
from ccr_ray.method.rules.unseen import cannot_be_seen
from ccr_ray.method.sample import Sample

_SILENT = 0.2  # the share of images without a reason from which a lower cut is worth trying
_NAMED = 6  # classes or phrases in one message


def advice_on_vocabulary(model: Model, wanting: Tensor) -> list[str]:
    """`wanting` marks the classes that the phrases leave unexplained."""
    if not wanting.any():
        return []
    step = (
        "The model looked for patterns in the images instead. Name them with `ccr edit --rename`, "
        "or give phrases of your field as --concepts."
        if model.params.discover
        else "Give phrases of your field as --concepts, or use the recipe `grounded` with "
        "`discover` above 0, which finds patterns in the images."
    )
    return [f"The vocabulary does not cover {_marked(model.classes, wanting)}. {step}"]


def advice_on_rules(model: Model, sample: Sample, found: Tensor) -> list[str]:
    """`found` is the sampled images x the concepts that are in some rule."""
    warnings, present, ruled = [], sample.counts > 0, model.weights > 0
    if model.origin != "vocabulary" and len(model.concepts) < int(present.sum()) - 1:
        warnings.append(
            f"The list has {len(model.concepts)} concepts for {len(model.classes)} classes, too "
            "few for each class to have its own rule. Add phrases (`ccr suggest`), or use the "
            "recipe `default`, in which every class weighs every concept."
        )

    unused = compress(model.concepts, (~model.in_use).tolist())
    if unseen := [name for name in unused if cannot_be_seen(name)]:
        warnings.append(
            f"No image can show {some(map(repr, unseen), _NAMED)}, so no rule has them. To use one "
            "anyway, give it concept labels or put it in a rule with `ccr edit --rule`."
        )

    used = model.take(model.in_use.nonzero()[:, 0].tolist())
    if (never := ~found.any(dim=0)).any():
        warnings.append(
            f"Not detected in any training image: {_marked(map(repr, used.concepts), never)}. "
            "Reword the phrase, or label 20 images for it with `ccr ask`."
        )
    covered = sample.class_means((found.float() @ used.weights > 0).float()).diagonal()
    if (unfilled := (covered < 0.5) & present).any():
        warnings.append(
            f"In most training images of {_marked(model.classes, unfilled)}, the model finds none "
            "of the class's concepts, so it can only guess. Add phrases for what those images show "
            "(`ccr edit --add`), or train again with `--set discover=2`, which learns up to two "
            "concepts per class from the images."
        )
    elif (silent := 1 - covered[present].mean().item()) > _SILENT:
        warnings.append(
            f"{silent:.0%} of the training images show no concept of their class's rule. Add "
            "phrases, or accept less certain reasons with lower cuts (--set false_alarms="
            f"{min(3 * model.params.false_alarms, 0.5):.2g})."
        )

    constraints = model.constraints
    listed = class_mask(constraints.written_for, model)
    used_elsewhere = ruled.any(dim=1, keepdim=True) & ~(listed & ruled).any(dim=1, keepdim=True)
    overruled = listed & ~ruled & (used_elsewhere | ~(listed & ruled).any(dim=0))
    overruled &= ~class_mask(constraints.forbidden, model)
    overruled &= ~class_mask(constraints.fixed, model).any(dim=0)
    if pairs := overruled.nonzero().tolist():
        named = (f"{model.concepts[c]!r} under {model.classes[k]}" for c, k in pairs)
        warnings.append(
            f"These phrases are not in the rule of the class that the list puts them under: "
            f"{some(named, _NAMED)}. Its images seldom show them, or another class's show them "
            "more. Reword them, or put them in the rule with `ccr edit --rule`."
        )
    return warnings


def _marked(names: Iterable[str], marks: Tensor) -> str:
    return some(compress(names, marks.tolist()), _NAMED)
