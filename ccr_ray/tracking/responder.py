"""Answers a served model's requests: images or embeddings in, explained predictions out."""

from __future__ import annotations

import base64
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from mlflow.exceptions import MlflowException
from numpy.typing import NDArray
from PIL import ImageOps
from PIL.Image import Image

from ccr_ray.core.errors import InputError
from ccr_ray.data.decoding import decode_image, to_rgb
from ccr_ray.embedding.encoders.specs import refuse_mixed
from ccr_ray.io.formats import plain
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.method.model import Model

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

_KEYS = (
    "prediction",
    "probability",
    "logit",
    "bias",
    "concepts",
    "likeliest",
    "bias_decides",
    "novelty",
    "unfamiliar",
)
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
            x = self._embed(_items(request))
            explanations = explain_embeddings(
                self._model, x, [""] * len(x), abstain_below=abstain_below
            )
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        notice = {"notice": self._model.encoder.notice} if self._model.encoder.notice else {}
        return [{key: plain(getattr(e, key)) for key in _KEYS} | notice for e in explanations]

    @functools.cached_property
    def _encoder(self) -> Encoder:
        from ccr_ray.embedding.encoders.blanks import with_blanks
        from ccr_ray.embedding.encoders.load import load_encoder

        if self._model.encoder.spec is None:
            raise InputError("This model names no encoder, so it takes embeddings only.")
        encoder = load_encoder(self._model.encoder.spec)
        refuse_mixed(self._model.encoder, "the model", encoder.id, "this machine")
        self._model = with_blanks(self._model, str(encoder.id.fingerprint), lambda: encoder)
        return encoder

    def _embed(self, items: list[Any]) -> NDArray[np.float32]:
        if items and all(isinstance(item, str | bytes | Image) for item in items):
            return self._encoder.encode_images([_image(*pair) for pair in enumerate(items)])
        try:
            x = np.array(items, np.float32)
        except (TypeError, ValueError):
            raise InputError(f"The request is neither images nor embeddings. {_FORMS}") from None
        return np.atleast_2d(x) if items else x.reshape(0, self._model.dim)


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
