"""Builds the ONNX file of a model and its encoder, and checks it in ONNX Runtime.

The encoder and the classifier are checked separately. No image that shows the model's concepts is
available, so the classifier gets made-up embeddings. And int8's rounding could move a score across
a concept's cut.
"""

from __future__ import annotations

import json
import logging
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.regions import STRIP_RATIO
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.exporting.tracing import Classifier, Embedder, trace
from ccr_ray.method.model import Model
from ccr_ray.method.novelty import novelty

log = logging.getLogger(__name__)

_PROBES = 100
_ALLOWED_MISMATCHES = 2  # A float's last digit can put a probe on the other side of a cut.
_TOLERANCE = 1e-3
_LEAST_COSINE = {"float32": 0.9999, "int8": 0.99}  # Each runtime rounds to int8 in its own way.


def onnx_file(model: Model, encoder: Encoder, precision: str) -> bytes:
    """`precision` is float32 or int8. Raises if the file's outputs differ from the model's."""
    tower = encoder.image_tower.converted(precision, torch.device("cpu"))
    embedder, classifier = Embedder(tower, model.takes_regions), Classifier(model)
    size = sum(tensor.nbytes for tensor in embedder.state_dict().values())
    if size > 0.95 * onnx.checker.MAXIMUM_PROTOBUF:
        fix = "Give --precision int8." if precision == "float32" else "Use a smaller encoder."
        raise InputError(
            f"The encoder takes {size / 1e9:.1f} GB in {precision}, and ONNX allows 2 GB. {fix}"
        )
    pixels, probes = _probe_pixels(encoder.preprocessing), _probe_embeddings(model)

    log.info("Tracing the encoder and the model.")
    # Tracing uses two images and checking uses other numbers, which reveals a fixed batch size.
    first = trace(embedder, torch.tensor(pixels[:2]), "pixels", ["embeddings"])
    second = trace(classifier, probes[:2], "embeddings", list(classifier(probes[:2])))
    renamed = onnx.compose.add_prefix(first, "tower/", rename_inputs=False)
    links = [("tower/embeddings", "embeddings")]
    whole = onnx.compose.merge_models(renamed, second, links, producer_name="ccr-ray")
    about = _metadata(model, encoder.preprocessing) | {"precision": precision}
    onnx.helper.set_model_props(whole, {key: json.dumps(value) for key, value in about.items()})

    log.info("Checking the file's outputs.")
    x = _run(first, pixels)["embeddings"]
    if model.takes_regions:
        expected = tower.codec.unpack(tower.encode_regions(pixels)[1]).astype(np.float32)
    else:
        expected = tower.encode(pixels)
    # The lowest cosine of any image, averaged over its regions.
    cosine = float((x * expected).sum(-1).reshape(len(x), -1).mean(1).min())
    if not cosine >= _LEAST_COSINE[precision]:
        raise _refusal(f"its embeddings have a cosine of only {cosine:.4f} to the encoder's")
    _check_outputs(_run(second, probes.numpy()), model, probes)
    _check_outputs(_run(whole, pixels), model, torch.from_numpy(x))
    return bytes(whole.SerializeToString())


def _metadata(model: Model, preprocessing: Preprocessing) -> dict[str, Any]:
    grid = preprocessing.grid(1, 1)
    resize = {
        "mode": grid.fit,
        "filter": preprocessing.interpolation,
        "zoom": grid.zoom,
        "squash_from": STRIP_RATIO if grid.whole_strips else None,
    }
    return {
        "classes": model.classes,
        "concepts": model.concepts,
        "image_size": [preprocessing.width, preprocessing.height],
        "resize": resize | ({"fill": preprocessing.fill_color} if grid.fit == "pad" else {}),
        "sources": [model.source(name) for name in model.concepts],
        "novelty_limit": model.novelty_limit,
        "encoder": model.encoder.spec,
    }


def _probe_pixels(preprocessing: Preprocessing) -> NDArray[np.uint8]:
    """Three images: one with detail, one smooth and one blank."""
    red, green = Image.effect_mandelbrot((256, 256), (-2, -1, 1, 1), 50), Image.radial_gradient("L")
    blue, black = Image.linear_gradient("L"), Image.new("L", (256, 256))
    mixes = (red, green, blue), (blue, blue.rotate(90), green), (black, black, black)
    return np.stack([preprocessing.pixels(Image.merge("RGB", bands)) for bands in mixes])


def _probe_embeddings(model: Model) -> Tensor:
    """Unit embeddings near the training set's, each leaning towards a few of the concepts."""
    random = torch.Generator().manual_seed(0)
    shape = (_PROBES, len(model.grid)) if model.takes_regions and model.grid else (_PROBES,)
    shown = torch.randint(len(model.concepts), (*shape, 3), generator=random)
    strengths = torch.rand(_PROBES, *[1] * len(shape), generator=random)
    noise = torch.randn(*shape, model.dim, generator=random) / model.dim**0.5
    centre = model.mean if model.training_mean is None else model.training_mean
    leaning = model.concept_vectors[shown].sum(dim=-2) + noise
    return torch.nn.functional.normalize(centre + strengths * leaning, dim=-1)


def _run(graph: onnx.ModelProto, given: NDArray[Any]) -> dict[str, NDArray[np.float32]]:
    options, content = onnxruntime.SessionOptions(), graph.SerializeToString()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        values = session.run(None, {session.get_inputs()[0].name: given})
    except Exception as error:  # Its errors have no common base class.
        raise _refusal(f"ONNX Runtime cannot run it ({error})") from None
    return dict(zip((output.name for output in session.get_outputs()), values, strict=True))


def _check_outputs(found: dict[str, NDArray[np.float32]], model: Model, x: Tensor) -> None:
    """Compare them with the model's public methods, which the graph was not traced from."""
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
        if (wrong := len(x) - close.sum()) > _ALLOWED_MISMATCHES:
            raise _refusal(f"its `{name}` differ from the model's for {wrong} of {len(x)} inputs")


def _refusal(reason: str) -> CCRError:
    return CCRError(
        f"The ONNX file was not written, because {reason}. Serve the model with MLflow."
    )
