"""`ccr export`: a model and its encoder as one ONNX file."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from importlib.util import find_spec

from ccr_ray.core.errors import InputError, suggest
from ccr_ray.embedding.blanks import with_blanks
from ccr_ray.inputs.pairing import encoder_for
from ccr_ray.io.storage import Where
from ccr_ray.io.writing import new_file
from ccr_ray.method.saved import load_model

log = logging.getLogger(__name__)

_PRECISIONS = ("auto", "float32", "int8")


@dataclass(frozen=True)
class Exported:
    out: str
    precision: str
    bytes: int
    notice: str | None


def export(
    model: Where,
    *,
    out: Where,
    precision: str = "auto",
    encoder: str | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write one file that needs only ONNX Runtime, after checking it against the model.

    `precision` is float32, int8, or `auto` for int8 if the model's images were embedded in it.
    """
    if precision not in _PRECISIONS:
        raise InputError(
            f"Export has no --precision {precision!r}. {suggest(precision, _PRECISIONS)}"
        )
    file = new_file(out, (".onnx",), overwrite=overwrite)
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("Export needs ONNX. In the clone, run `pip install '.[onnx]'`.")
    from ccr_ray.exporting.onnx_file import onnx_file

    loaded = load_model(model)
    own, trained = encoder_for(loaded.encoder, encoder), loaded.encoder.precision or "float32"
    if own.dim != loaded.dim:
        raise InputError(f"The model takes width {loaded.dim}, but {own.id.spec} gives {own.dim}.")
    if precision == "auto":
        precision = "int8" if own.id.precision == "int8" else "float32"
    own = own.in_precision(precision, required=True)
    if precision != {"float16": "float32"}.get(trained, trained):
        log.warning(
            "The model was trained on images embedded in %s, and this file computes in %s. Its "
            "probabilities will differ a little from those of `ccr predict`, and a few predictions "
            "may too. For an exact match, train with --precision float32.",
            *(trained, precision),
        )
    loaded = with_blanks(replace(loaded, encoder=own.id), str(own.id.fingerprint), lambda: own)
    content = onnx_file(loaded, own, precision)
    file.write_bytes(content)
    return Exported(str(file), precision, len(content), own.id.notice)
