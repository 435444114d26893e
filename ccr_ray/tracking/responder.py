"""Handles a served model's requests: images or embeddings in, explained predictions out."""

from __future__ import annotations

import base64
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.types.schema import AnyType, Array, ColSpec, Schema
from numpy.typing import NDArray
from PIL import ImageOps
from PIL.Image import Image

from ccr_ray.core.errors import InputError
from ccr_ray.data.decoding import decode_image, to_rgb
from ccr_ray.embedding.blanks import with_blanks
from ccr_ray.inputs.pairing import encoder_for
from ccr_ray.io.formats import plain
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.method.model import Model

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

# The fields of a response. `prediction` is null if the model abstains, and `novelty` if unknown.
OUTPUTS = Schema(
    [
        ColSpec("string", "prediction", required=False),
        *(ColSpec("double", name) for name in ("probability", "logit", "bias")),
        ColSpec(Array(AnyType()), "concepts"),
        ColSpec("string", "likeliest"),
        ColSpec("boolean", "bias_decides"),
        ColSpec("double", "novelty", required=False),
        ColSpec("boolean", "unfamiliar"),
        ColSpec("string", "notice", required=False),
    ]
)
_KEYS = [str(name) for name in OUTPUTS.input_names() if name != "notice"]
_FORMS = (
    "Send rows of embeddings, or images as base64, either bare or in a column named `embedding` "
    "or `image`."
)


class Responder:
    """A string is an image's bytes and never a path, so no request reads the server's disk."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def answer(self, request: Any, abstain_below: float = 0.0) -> list[dict[str, Any]]:
        """A prediction whose probability is under `abstain_below` is None."""
        try:
            if not (items := _items(request)):
                return []
            model, x = self._embed(items)
            explanations = explain_embeddings(model, x, [""] * len(x), abstain_below=abstain_below)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        notice = {"notice": self._model.encoder.notice} if self._model.encoder.notice else {}
        return [{key: plain(getattr(e, key)) for key in _KEYS} | notice for e in explanations]

    @functools.cached_property
    def _for_images(self) -> tuple[Model, Encoder]:
        """Loaded by the first image, so that a server of embeddings needs no weights."""
        model = self._model
        if model.encoder.spec is None:
            raise InputError("This model names no encoder, so it takes embeddings only.")
        encoder = encoder_for(model.encoder)
        return with_blanks(model, str(encoder.id.fingerprint), lambda: encoder), encoder

    def _embed(self, items: list[Any]) -> tuple[Model, NDArray[Any]]:
        if all(isinstance(item, str | bytes | Image) for item in items):
            model, encoder = self._for_images
            # One at a time, so that a request's images are never all decoded at once.
            images = ([_image(*pair)] for pair in enumerate(items))
            if model.takes_regions:
                return model, np.concatenate([encoder.encode_regions(p)[1] for p in images])
            return model, np.concatenate([encoder.encode_images(p) for p in images])
        try:
            return self._model, np.atleast_2d(np.array(items, np.float32))
        except (TypeError, ValueError):
            raise InputError(f"The request is neither images nor embeddings. {_FORMS}") from None


def _items(request: Any) -> list[Any]:
    """One for each image, from a list, an array, a data frame, columns or records."""
    if hasattr(request, "columns") or isinstance(request, Mapping):
        for name in ("image", "embedding"):
            if name in request:
                return _items(request[name])
        if isinstance(request, Mapping):
            raise InputError(f"The request has the keys {list(request)}. {_FORMS}")
        return _items(request.iloc[:, 0] if len(request.columns) == 1 else request.to_numpy())
    request = request.tolist() if hasattr(request, "tolist") else request
    if not isinstance(request, list | tuple):
        return [request]
    return [i.get("image", i.get("embedding", i)) if isinstance(i, Mapping) else i for i in request]


def _image(row: int, item: str | bytes | Image) -> Image:
    try:
        if isinstance(item, str):
            item = base64.b64decode("".join(item.rpartition("base64,")[2].split()), validate=True)
        return (
            decode_image(item) if isinstance(item, bytes) else to_rgb(ImageOps.exif_transpose(item))
        )
    except ValueError as error:
        raise InputError(f"Cannot read image {row}: {error}. {_FORMS}") from None
