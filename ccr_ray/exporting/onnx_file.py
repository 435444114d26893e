"""From a model and its encoder to the bytes of a checked ONNX file."""

from __future__ import annotations

import json
import logging
from typing import Any

import numpy as np
import onnx
import torch

from ccr_ray.core.errors import InputError
from ccr_ray.core.regions import STRIP_RATIO
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.exporting import checking
from ccr_ray.exporting.tracing import EMBEDDINGS, PIXELS, Classifier, Embedder, join, trace
from ccr_ray.method.model import Model

log = logging.getLogger(__name__)


def onnx_file(model: Model, encoder: Encoder, precision: str) -> bytes:
    """`precision` is float32 or int8. Raises if the outputs differ from the model's."""
    tower = encoder.image_tower.converted(precision, torch.device("cpu"))
    embedder, classifier = Embedder(tower, model.takes_regions), Classifier(model)
    _check_size(embedder, precision)
    pictures, probes = checking.probe_pictures(), checking.probe_embeddings(model)
    pixels = np.stack([encoder.preprocessing.pixels(picture) for picture in pictures])

    log.info("Tracing the encoder and the model.")
    # Traced with two images and checked with other numbers, so a frozen batch size is found.
    first = trace(embedder, torch.tensor(pixels[:2]), PIXELS, [EMBEDDINGS])
    second = trace(classifier, probes[:2], EMBEDDINGS, list(classifier(probes[:2])))
    whole = join(first, second)
    about = metadata(model, encoder.preprocessing) | {"precision": precision}
    onnx.helper.set_model_props(whole, {key: json.dumps(value) for key, value in about.items()})
    content: bytes = whole.SerializeToString()

    log.info("Checking its outputs.")
    x = checking.run(first.SerializeToString(), pixels)[EMBEDDINGS]
    if model.takes_regions:
        expected = tower.codec.unpack(tower.encode_regions(pixels)[1]).astype(np.float32)
    else:
        expected = tower.encode(pixels)
    checking.check_embeddings(x, expected, precision)
    checking.check_outputs(checking.run(second.SerializeToString(), probes.numpy()), model, probes)
    checking.check_outputs(checking.run(content, pixels), model, torch.from_numpy(x))
    return content


def metadata(model: Model, preprocessing: Preprocessing) -> dict[str, Any]:
    grid = preprocessing.grid(1, 1)
    resize: dict[str, Any] = {
        "mode": grid.fit,
        "filter": preprocessing.interpolation,
        "zoom": grid.zoom,
    }
    resize["squash_from"] = STRIP_RATIO if grid.whole_strips else None
    return {
        "classes": model.classes,
        "concepts": model.concepts,
        "image_size": [preprocessing.width, preprocessing.height],
        "resize": resize | ({"fill": preprocessing.fill_color} if grid.fit == "pad" else {}),
        "sources": [model.source(name) for name in model.concepts],
        "novelty_limit": model.novelty_limit,
        "encoder": model.encoder.spec,
    }


def _check_size(embedder: Embedder, precision: str) -> None:
    size = sum(tensor.nbytes for tensor in embedder.state_dict().values())
    if size > 0.95 * onnx.checker.MAXIMUM_PROTOBUF:
        fix = "Give --precision int8." if precision == "float32" else "Use a smaller encoder."
        raise InputError(
            f"The encoder takes {size / 1e9:.1f} GB in {precision}, and one ONNX file holds 2 GB. "
            f"{fix}"
        )
