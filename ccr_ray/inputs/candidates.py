"""Phrases and class names as the core takes them, for the commands and the estimator alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import Concepts, Constraints
from ccr_ray.data.class_names import readable_class_name, restating
from ccr_ray.data.concepts import ConceptList
from ccr_ray.inputs.references import phrases_by_class

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder


def candidates(
    listed: ConceptList,
    classes: tuple[str, ...],
    encoder: Encoder | None,
    background: NDArray[np.float32] | None,
) -> Concepts:
    """No phrase of a vocabulary may stand for a class that it restates."""
    vectors = listed.vectors
    if vectors is None:
        assert encoder is not None
        vectors = encoder.encode_texts(listed.names)
    circular = restating(listed.names, classes) if listed.origin == "vocabulary" else {}
    constraints = Constraints(phrases_by_class(listed, classes), forbidden=circular)
    return Concepts(listed.names, vectors, constraints, listed.origin, background=background)


def needs_background(listed: ConceptList, *, regions: bool) -> bool:
    """General phrases are embedded wherever the encoder has to be loaded in any case."""
    return regions or listed.vectors is None


def class_vectors(classes: tuple[str, ...], encoder: Encoder) -> NDArray[np.float32]:
    return encoder.encode_texts([f"a photo of a {readable_class_name(name)}" for name in classes])
