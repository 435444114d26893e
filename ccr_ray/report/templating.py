"""The templates, styles and scripts that the report and the review page share."""

from __future__ import annotations

from pathlib import Path

import jinja2

TEMPLATES = Path(__file__).with_name("templates")


def templates(*folders: Path) -> jinja2.Environment:
    """It looks in `folders` and then among the shared files, and escapes every value."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters |= {
        "percent": "{:.1%}".format,
        "whole": "{:.0%}".format,
        "thousands": "{:,}".format,
    }
    return environment
