"""The starting vectors of the concepts that an edit adds, from phrases or from example images."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from ccr_ray.core.concepts import Crop, Pattern
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Problem
from ccr_ray.core.regions import Grid
from ccr_ray.data.decoding import RejectedImage, decode_image
from ccr_ray.inputs.edits import Edits, Example
from ccr_ray.inputs.for_model import model_source
from ccr_ray.inputs.pairing import VectorSource, encoder_for, shared_encoder
from ccr_ray.io.storage import Location
from ccr_ray.method.additions import anchor_from_examples
from ccr_ray.method.crops import crop_jpeg
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import chunks
from ccr_ray.method.training_set import TrainingSet

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

Vectors = NDArray[np.float32]

_SAME_IMAGE = 0.98  # the least cosine between an image's embeddings in two precisions


class NewConcepts(NamedTuple):
    vectors: dict[str, Vectors]  # by wording
    patterns: dict[str, Pattern]


class Anchors:
    """Embeds with the encoder of `model`, which is loaded on first use. Threads may share it."""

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

    @functools.cached_property
    def training_rows(self) -> dict[str, int]:
        names = map(self._problem.images.name, self._problem.train.positions.tolist())
        return {name: row for row, name in enumerate(names)}

    def of_edits(self, edits: Edits) -> NewConcepts:
        model, patterns = self._model, {}
        own = zip(model.concepts, model.text_vectors.numpy(), strict=True)
        # An added phrase is embedded anew, even if a removed pattern had the same name.
        changed = {*edits.reword, *(name for name in edits.add if name in model.patterns)}
        known = {name: vector for name, vector in own if name not in changed} | dict(edits.vectors)
        phrases = [*edits.reword.values(), *edits.add, *edits.erase]
        vectors = {phrase: known[phrase] for phrase in phrases if phrase in known}
        if unknown := [phrase for phrase in phrases if phrase not in known]:
            vectors |= zip(unknown, self.of_phrases(unknown), strict=True)
        for name, examples in edits.examples.items():
            vectors[name], patterns[name] = self.of_examples(examples)
        return NewConcepts(vectors, patterns)

    def of_phrases(self, phrases: Sequence[str]) -> Vectors:
        with self._encoding:
            return self.encoder.encode_texts(phrases)

    def of_examples(self, examples: Sequence[Example]) -> tuple[Vectors, Pattern]:
        model, grid, given, sources = self._model, self._model.grid or Grid(1, 1), [], []
        for example in examples:
            (position, image, vectors), areas = self._read(example.image), None
            if example.box is not None:
                if image is None:
                    raise InputError(f"A box needs the image {example.image!r}, which is missing.")
                if not (areas := grid.overlaps(example.box, image.size)).any():
                    raise InputError(
                        f"The box {example.box} lies outside what the encoder sees of "
                        f"{example.image!r}, which has {image.width} x {image.height} pixels."
                    )
                if not model.takes_regions:  # The box is then embedded as a whole image.
                    vectors, areas = self.embed(image := image.crop(example.box)), None
            given.append((vectors.reshape(-1, model.dim), areas))
            sources.append((position, image))
        vector, best = anchor_from_examples(self._data, given)
        crops = [
            Crop(position, region, crop_jpeg(image, grid, region) if image else "")
            for (position, image), region in zip(sources, best, strict=True)
        ]
        return np.asarray(vector, np.float32), Pattern("examples", named=True, crops=tuple(crops))

    def embed(self, image: Image) -> Vectors:
        """One image as the model takes it: pooled, or as regions."""
        with self._encoding:
            if self._model.takes_regions:
                return self.encoder.encode_regions([image])[1].astype(np.float32)
            return self.encoder.encode_images([image])

    def _read(self, name: str) -> tuple[int | None, Image | None, Vectors]:
        """An example's position in DATA, its image and its embedding."""
        if name in self.training_rows:
            row = self._problem.train.take(np.array([self.training_rows[name]]))
            position = int(row.positions[0])
            return position, self._problem.images.open(position), self._model.unit(row).numpy()
        if not (file := Location.of(name)).is_file():
            raise InputError(
                f"The example {name!r} is neither a file nor the name of a training image, such "
                f"as {next(iter(self.training_rows))!r}."
            )
        try:
            image = decode_image(file.read_bytes())
        except RejectedImage as error:
            raise InputError(f"The example {file} cannot be used: {error}.") from None
        return self._position_of_copy(image), image, self.embed(image)

    def _position_of_copy(self, image: Image) -> int | None:
        """Where DATA has the same image, so that validation can leave it out."""
        with self._encoding:
            vector = self.encoder.encode_images([image])[0].astype(np.float32)
        splits = (self._problem.train, self._problem.val)
        cosines = np.concatenate([r.x[part] @ vector for r in splits for part in chunks(len(r))])
        positions = np.concatenate([rows.positions for rows in splits])
        return int(positions[cosines.argmax()]) if cosines.max() > _SAME_IMAGE else None
