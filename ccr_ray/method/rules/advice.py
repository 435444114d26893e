"""What choosing found wanting, in words that say what to do."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import compress

from torch import Tensor

from ccr_ray.core.errors import some
from ccr_ray.method.rules.detectors import Detectors
from ccr_ray.method.rules.selection import class_mask
from ccr_ray.method.training_set import TrainingSet

_SILENT = 0.2  # the share of images without a reason from which a looser cut is worth trying
_NAMED = 6  # classes or phrases in one message


def advice(
    chosen: Detectors,
    merits: Tensor,
    wanting: Tensor,
    lowered: Tensor,
    data: TrainingSet,
    *,
    offered: bool,
) -> list[str]:
    """`wanting` marks the classes that phrases leave unexplained, and `lowered` some cuts."""
    model, classes, ruled = chosen.model, data.classes, merits > 0
    said = []
    if offered and wanting.any():
        patterned = any(model.source(name) == "discovered" for name in model.concepts)
        said.append(
            f"The vocabulary does not cover {_marked(classes, wanting)}. "
            + (
                "Patterns found in the pictures stand in: name them with `ccr edit --rename`, or "
                "give phrases of your field as --concepts."
                if patterned
                else "Give phrases of your field as --concepts, or use the recipe `grounded` with "
                "`discover` above 0, which finds patterns in the pictures."
            )
        )
    if not offered and len(model.concepts) < int((data.counts > 0).sum()) - 1:
        said.append(
            f"The list has {len(model.concepts)} concepts for {len(classes)} classes, too few for "
            "each class to have a short rule of its own. Add phrases (`ccr suggest`), or use the "
            "recipe `default`, in which every class weighs every concept."
        )
    if lowered.any():
        said.append(
            f"No training image clearly shows {_marked(map(repr, model.concepts), lowered)}, yet a "
            "class has nothing better. Their cuts were lowered, so do not trust them as reasons. "
            "Add phrases for what the images show, or let `grounded` find patterns "
            "(--set discover=2)."
        )
    has_reason = ((chosen.odds > 0).float() @ ruled.float() > 0).float()
    covered = data.class_means(has_reason).diagonal()
    unfilled = (covered < 0.5) & (data.counts > 0)
    if unfilled.any():
        said.append(
            f"Most training images of {_marked(classes, unfilled)} show no concept of their rule. "
            "Add phrases for what they show (`ccr edit --add`), or let `grounded` find patterns "
            "(--set discover=2)."
        )
    silent = 1 - covered[data.counts > 0].mean().item()
    if silent > _SILENT and model.background is not None:
        said.append(
            f"{silent:.0%} of the training images show no concept of their class's rule. Add "
            "phrases, or accept less certain reasons with a looser cut (--set false_alarms="
            f"{min(3 * model.params.false_alarms, 0.5):.2g})."
        )
    headed = class_mask(model.constraints.written_for, model.concepts, classes).to(data.device)
    elsewhere = ruled.any(dim=1, keepdim=True) & ~(headed & ruled).any(dim=1, keepdim=True)
    overruled = headed & ~ruled & (elsewhere | ~(headed & ruled).any(dim=0))
    overruled &= ~class_mask(model.constraints.forbidden, model.concepts, classes).to(data.device)
    overruled[:, [bool(model.constraints.fixed.get(name)) for name in classes]] = False
    if overruled.any():
        pairs = [
            f"{model.concepts[c]!r} under {classes[k]}" for c, k in overruled.nonzero().tolist()
        ]
        said.append(
            f"The images overrule {len(pairs)} of the list's headings: {some(pairs, _NAMED)}. "
            "They show these little there, or more in another class. Reword them, or insist with "
            "`ccr edit --rule`."
        )
    return said


def _marked(names: Iterable[str], marks: Tensor) -> str:
    return some(compress(names, marks.tolist()), _NAMED)
