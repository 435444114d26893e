"""One interface to every image-text model. Imports neither Ray, Optuna nor MLflow."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from ccr_ray.core.problem import EncoderId
from ccr_ray.core.regions import Grid
from ccr_ray.embedding.encoders.image_tower import ImageTower
from ccr_ray.embedding.encoders.phrase_cache import TextTower, embed_phrases
from ccr_ray.embedding.encoders.precision import AUTO, Precision
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.method.devices import best_device


@dataclass(frozen=True)
class Encoder:
    id: EncoderId
    dim: int
    preprocessing: Preprocessing
    image_tower: ImageTower  # with float32 weights, whatever `id.precision` is
    text_tower: TextTower
    lower_case: bool = False  # whether phrases must be put in lower case before tokenizing
    tokenizer_checksum: str = ""  # of the files that the fingerprint leaves out
    text_id: EncoderId | None = None  # if the text tower is a separate model, with its own cache

    @property
    def grid(self) -> Grid:
        """The layout of its regions. Raises for an encoder that has none."""
        cells = self.image_tower.grid
        return self.preprocessing.grid(cells.rows, cells.columns)

    @property
    def crops(self) -> bool:
        return self.preprocessing.resize_mode == "shortest"

    def with_whole_strips(self, whole: bool) -> Encoder:
        """This encoder, fitting long images whole, or cropping them as an older model needs."""
        if whole == self.id.whole_strips:
            return self
        preprocessing = replace(self.preprocessing, whole_strips=whole and self.crops)
        return replace(self, id=replace(self.id, whole_strips=whole), preprocessing=preprocessing)

    def in_precision(self, name: str | None, *, required: bool = False) -> Encoder:
        """This encoder, embedding images in that precision. None and `auto` leave it as it is.

        A machine that lacks the precision refuses it if it is `required`. Otherwise it warns, and
        `id.precision` names the precision used instead.
        """
        if name is None or name in (AUTO, self.id.precision):
            return self
        if name != "float16":  # Models from a GPU record this one, but it is not an option.
            Precision.of(name)
        usable = Precision(name, required).on(self.image_tower, best_device())
        return replace(self, id=replace(self.id, precision=usable))

    @functools.cached_property
    def _tower(self) -> ImageTower:
        if self.id.precision is None:
            return self.image_tower
        return self.image_tower.converted(self.id.precision, best_device())

    def encode_images(self, images: Sequence[Image]) -> NDArray[np.float32]:
        """images x dim, unit rows, rounded as a store rounds them."""
        return self.as_stored(images, regions=False)[0].astype(np.float32)

    def encode_regions(
        self, images: Sequence[Image]
    ) -> tuple[NDArray[np.float16], NDArray[np.float16]]:
        """images x dim and images x regions x dim, exactly as a store gives them back."""
        pooled, records = self.as_stored(images, regions=True)
        return pooled, self.image_tower.codec.unpack(records)

    def as_stored(
        self, images: Iterable[Image], *, regions: bool
    ) -> tuple[NDArray[np.float16], NDArray[np.uint8]]:
        """images x dim, and each image's packed regions, which are empty without `regions`."""
        pixels = np.array([self.preprocessing.pixels(image) for image in images])
        if regions and len(pixels):
            pooled, records = self._tower.encode_regions(pixels)
        else:
            pooled = self._tower.encode(pixels) if len(pixels) else np.empty((0, self.dim), "f4")
            records = np.empty((len(pixels), 0), np.uint8)
        return pooled.astype(np.float16), records

    def encode_texts(self, phrases: Sequence[str]) -> NDArray[np.float32]:
        """phrases x dim, unit rows. They are cached on disk, so only new phrases take time."""
        texts, identity = self.as_tokenized(phrases), self.text_id or self.id
        checksum = self.tokenizer_checksum
        vectors = embed_phrases(self.text_tower, identity, texts, tokenizer_checksum=checksum)
        return vectors.reshape(len(phrases), self.dim)

    def as_tokenized(self, phrases: Sequence[str]) -> list[str]:
        """The text that the tokenizer gets, by which vectors are cached."""
        return [phrase.lower() if self.lower_case else phrase for phrase in phrases]


def fingerprint(settings: Mapping[str, Any], weights: Mapping[str, Tensor]) -> str:
    """A digest of what an encoder computes, whatever file or machine it came from."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().float().contiguous().reshape(-1).numpy().data)
    return digest.hexdigest()[:32]
