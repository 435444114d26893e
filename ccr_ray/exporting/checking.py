"""Checks that ONNX Runtime gives the same outputs as the model and its encoder.

The two are checked separately. No image that shows the model's concepts is available, so the
classifier gets made-up embeddings. And int8's rounding could move a score across a concept's cut.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.errors import CCRError
from ccr_ray.embedding.blanks import Blanks
from ccr_ray.method.model import Model
from ccr_ray.method.novelty import novelty

_PROBES = 100
_AT_A_CUT = 2  # probes that may fall on the other side of one, by a float's last digit
_TOLERANCE = 1e-3
# Each runtime rounds to int8 a little differently.
_LEAST_COSINE = {"float32": 0.9999, "int8": 0.99}


def probe_pictures() -> list[Image.Image]:
    """One with detail, one smooth and one blank."""
    red, green = Image.effect_mandelbrot((256, 256), (-2, -1, 1, 1), 50), Image.radial_gradient("L")
    blue = Image.linear_gradient("L")
    mixes = (red, green, blue), (blue, blue.rotate(90), green)
    return [*(Image.merge("RGB", bands) for bands in mixes), Blanks()[0]]


def probe_embeddings(model: Model) -> Tensor:
    """Unit embeddings near the training set's, each leaning towards a few of the concepts."""
    random = torch.Generator().manual_seed(0)
    shape = (_PROBES, len(model.grid)) if model.takes_regions and model.grid else (_PROBES,)
    shown = torch.randint(len(model.concepts), (*shape, 3), generator=random)
    strengths = torch.rand(_PROBES, *[1] * len(shape), generator=random)
    noise = torch.randn(*shape, model.dim, generator=random) / model.dim**0.5
    centre = model.mean if model.training_mean is None else model.training_mean
    leaning = model.concept_vectors[shown].sum(dim=-2) + noise
    return normalize(centre + strengths * leaning, dim=-1)


def run(graph: bytes, given: NDArray[Any]) -> dict[str, NDArray[np.float32]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        values = session.run(None, {session.get_inputs()[0].name: given})
    except Exception as error:  # Its errors share no other base.
        raise _refusal(f"ONNX Runtime cannot run it ({error})") from None
    return dict(zip((output.name for output in session.get_outputs()), values, strict=True))


def check_embeddings(found: NDArray[Any], expected: NDArray[Any], precision: str) -> None:
    """By the lowest cosine of an image, or of its regions on average."""
    cosine = float((found * expected).sum(-1).reshape(len(found), -1).mean(1).min())
    if not cosine >= _LEAST_COSINE[precision]:
        raise _refusal(f"its embeddings have a cosine of only {cosine:.4f} to the encoder's")


def check_outputs(found: dict[str, NDArray[np.float32]], model: Model, x: Tensor) -> None:
    """Against the model's public methods, which the graph was not traced from."""
    logits, novelties = model.logits(x), novelty(model, x)
    expected = {
        "probabilities": model.probabilities(logits),
        "contributions": model.codes(x) * model.weights[:, logits.argmax(dim=1)].T,
        "novelty": torch.full((len(x),), torch.nan) if novelties is None else novelties,
    }
    if model.takes_regions:
        expected["maps"] = model.region_scores(x).transpose(1, 2)
    for name, values in expected.items():
        ours, theirs = found[name].reshape(len(x), -1), values.reshape(len(x), -1).numpy()
        close = np.isclose(ours, theirs, _TOLERANCE, _TOLERANCE, equal_nan=True).all(axis=1)
        if (wrong := len(x) - close.sum()) > _AT_A_CUT:
            raise _refusal(f"its `{name}` differ from the model's for {wrong} of {len(x)} inputs")


def _refusal(reason: str) -> CCRError:
    return CCRError(f"The ONNX file was not written, as {reason}. Serve this model with MLflow.")
