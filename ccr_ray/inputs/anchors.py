"""The anchors of concepts that an edit brings: from phrases, and from example images."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from ccr_ray.core.concepts import Crop, Pattern
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.core.regions import Grid
from ccr_ray.data.decoding import RejectedImage, decode_image
from ccr_ray.inputs.edits import Example
from ccr_ray.inputs.for_model import model_source
from ccr_ray.inputs.pairing import VectorSource, encoder_for, shared_encoder
from ccr_ray.io.storage import Location
from ccr_ray.method.additions import anchor_from_examples
from ccr_ray.method.crops import crop_jpeg
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import as_tensor, chunks
from ccr_ray.method.training_set import TrainingSet

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

Vectors = NDArray[np.float32]

_SAME_IMAGE = 0.98  # the cosine that one image keeps from one precision to another


class Anchors:
    """In the space of `model`. Its encoder is loaded on first need. Threads may share this."""

    def __init__(self, model: Model, problem: Problem, data: TrainingSet, spec: str | None) -> None:
        self._model, self._problem, self._data, self._spec = model, problem, data, spec
        self._encoding = threading.Lock()

    @functools.cached_property
    def encoder(self) -> Encoder:
        new = VectorSource("the new phrases or images", "text")
        if self._model.encoder.spec is None:  # Then only its width can rule out a wrong --encoder.
            encoder = shared_encoder(model_source(self._model), new, self._spec)[1]
            assert encoder is not None
            return encoder
        return encoder_for(self._model.encoder, self._spec)

    def of_phrases(self, phrases: Sequence[str]) -> Vectors:
        with self._encoding:
            return self.encoder.encode_texts(phrases)

    def of_examples(self, examples: Sequence[Example]) -> tuple[Vectors, Pattern]:
        grid = self._model.grid or Grid(1, 1)
        given, sources = [], []
        for example in examples:
            row, image = self._find(example.image)
            areas, whole = None, image
            if example.box is not None:
                if image is None:
                    raise InputError(f"A box needs the image {example.image!r}, which is gone.")
                areas = grid.overlaps(example.box, image.size)
                if not areas.any():
                    raise InputError(
                        f"The box {example.box} lies outside what the encoder sees of "
                        f"{example.image!r}, which has {image.width} x {image.height} pixels."
                    )
                if not self._model.takes_regions:  # The box is then embedded as a whole image.
                    row, image, areas = None, image.crop(example.box), None
            if row is None:
                assert image is not None
                vectors = self.embed(image)
            else:
                vectors = self._model.unit(row).cpu().numpy()
            position = self._position_of(whole) if row is None else int(row.positions[0])
            given.append((vectors.reshape(-1, self._model.dim), areas))
            sources.append((position, image))
        vector, best = anchor_from_examples(self._data, given)
        crops = [
            Crop(position, int(region), crop_jpeg(image, grid, int(region)) if image else "")
            for (position, image), region in zip(sources, best, strict=True)
        ]
        return np.asarray(vector, np.float32), Pattern("examples", named=True, crops=tuple(crops))

    def embed(self, image: Image) -> Vectors:
        """What the model takes for this one image."""
        with self._encoding:
            if self._model.takes_regions:
                return self.encoder.encode_regions([image])[1].astype(np.float32)
            return self.encoder.encode_images([image])

    @functools.cached_property
    def training_rows(self) -> dict[str, int]:
        names = map(self._problem.images.name, self._problem.train.positions.tolist())
        return {name: row for row, name in enumerate(names)}

    def _position_of(self, image: Image | None) -> int | None:
        """Where DATA holds a copy of this file, so that validation can leave the copy out."""
        assert image is not None
        with self._encoding:
            vector = as_tensor(self.encoder.encode_images([image])[0]).float()
        splits = (self._problem.train, self._problem.val)
        parts = (rows.take(part) for rows in splits for part in chunks(len(rows)))
        nearest = ((rows, (as_tensor(rows.x).float() @ vector).max(dim=0)) for rows in parts)
        cosine, position = max(
            (at.values.item(), rows.positions[at.indices]) for rows, at in nearest
        )
        return int(position) if cosine > _SAME_IMAGE else None

    def _find(self, name: str) -> tuple[Rows | None, Image | None]:
        if name in self.training_rows:
            row = self._problem.train.take(np.array([self.training_rows[name]]))
            return row, self._problem.images.open(int(row.positions[0]))
        if not (file := Location.of(name)).is_file():
            raise InputError(
                f"The example {name!r} is neither a file nor the name of a training image, such "
                f"as {next(iter(self.training_rows))!r}."
            )
        try:
            return None, decode_image(file.read_bytes())
        except RejectedImage as error:
            raise InputError(f"The example {file} cannot be used: {error}.") from None
