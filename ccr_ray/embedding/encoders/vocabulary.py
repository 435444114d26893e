"""The built-in phrases, and their vectors for the encoders that ship with them.

`python -m scripts.embed_vocabulary SPEC` writes those vectors, and is run when the phrases change.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

VOCABULARY = Path(__file__).with_name("vocabulary.txt")


@functools.cache
def vocabulary() -> tuple[str, ...]:
    lines = VOCABULARY.read_text(encoding="utf-8").splitlines()
    return tuple(line for line in lines if line and not line.startswith("#"))


def vectors_file(fingerprint: str) -> Path:
    return VOCABULARY.with_name(f"vocabulary-{fingerprint}.npz")


@functools.cache
def shipped_vectors(fingerprint: str) -> dict[str, NDArray[np.float32]]:
    """The text that the tokenizer gets -> its unit vector. Empty for most encoders."""
    if not (file := vectors_file(fingerprint)).is_file():
        return {}
    with np.load(file) as arrays:
        vectors = arrays["mean"] + arrays["scales"] * arrays["steps"]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return dict(zip(arrays["texts"].tolist(), vectors, strict=True))


def write_vectors(fingerprint: str, texts: Sequence[str], vectors: NDArray[np.float32]) -> Path:
    """As int8 with a scale a row, around the mean, which is most of each vector."""
    mean = vectors.mean(0)
    scales = np.abs(vectors - mean).max(1, keepdims=True) / 127
    steps = ((vectors - mean) / scales).round().astype(np.int8)
    file = vectors_file(fingerprint)
    np.savez_compressed(file, texts=np.array(texts), mean=mean, scales=scales, steps=steps)
    shipped_vectors.cache_clear()
    return file
