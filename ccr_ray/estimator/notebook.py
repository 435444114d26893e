"""The HTML that a notebook shows. It has no script and asks for no other file."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from ccr_ray.method.explanation import NAMES_DOUBTFUL
from ccr_ray.method.model import Model
from ccr_ray.report.concept_notes import likely, remarks
from ccr_ray.report.templating import templates

JPEG = "data:image/jpeg;base64,"
_CROPS = 3


def render(template: str, model: Model, **values: Any) -> str:
    page = templates(Path(__file__).with_name("templates")).get_template(template)
    return page.render(
        remarks=functools.partial(remarks, model),
        likely=likely,
        doubt=model.names_doubtful and NAMES_DOUBTFUL,
        model=model,
        pattern_crops=functools.partial(pattern_crops, model),
        **values,
    )


def pattern_crops(model: Model, concept: str) -> list[str]:
    """The crops that a model keeps of a concept with no phrase."""
    crops = model.patterns[concept].crops if concept in model.patterns else ()
    return [JPEG + crop.jpeg for crop in crops if crop.jpeg][:_CROPS]
