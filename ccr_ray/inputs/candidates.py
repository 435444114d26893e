"""Embeds phrases and class names for a training. The commands and the estimator share this."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import Concepts, Constraints
from ccr_ray.data.class_names import readable_class_name, restating
from ccr_ray.data.concepts import ConceptList
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.inputs.references import phrases_by_class

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

_BACKGROUND_STRIDE = 8  # Every eighth built-in phrase makes about 500, on every topic.


def candidates(
    listed: ConceptList,
    classes: tuple[str, ...],
    encoder: Encoder | None,
    background: NDArray[np.float32] | None,
) -> Concepts:
    """`listed` with its vectors. A vocabulary phrase is forbidden for a class that it restates."""
    vectors = listed.vectors
    if vectors is None:
        assert encoder is not None
        vectors = encoder.encode_texts(listed.names)
    circular = restating(listed.names, classes) if listed.origin == "vocabulary" else {}
    constraints = Constraints(phrases_by_class(listed, classes), forbidden=circular)
    return Concepts(listed.names, vectors, constraints, listed.origin, background=background)


def background_for(encoder: Encoder) -> NDArray[np.float32]:
    """The general phrases that scores and cuts are relative to, whichever concepts are listed."""
    return encoder.encode_texts(vocabulary()[::_BACKGROUND_STRIDE])


def class_vectors(classes: tuple[str, ...], encoder: Encoder) -> NDArray[np.float32]:
    return encoder.encode_texts([f"a photo of a {readable_class_name(name)}" for name in classes])
