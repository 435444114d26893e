"""Phrase embeddings on disk, in one folder for each encoder.

A file is written whole under a new name and never changed, so processes need no lock.
"""

from __future__ import annotations

import io
import logging
import os
import uuid
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ccr_ray.core.errors import CCRError, some
from ccr_ray.core.home import ccr_home
from ccr_ray.core.problem import EncoderId
from ccr_ray.core.progress import progress
from ccr_ray.embedding.encoders.vocabulary import shipped_vectors
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)

_BATCH = 16
_PHRASES_PER_FILE = 128  # An interrupted run loses at most this many.


class EmbeddedPhrase(NamedTuple):
    vector: NDArray[np.float32]
    cut: bool  # whether the tokenizer cut its end off


class TextTower(Protocol):
    def too_long(self, phrase: str) -> bool:
        """Whether the tokenizer would cut it."""

    def encode(self, phrases: list[str]) -> Tensor:
        """phrases x dim, of any length."""


def embed_phrases(
    tower: TextTower,
    encoder: EncoderId,
    phrases: Sequence[str],
    task: str = "Embedding phrases",
    tokenizer_checksum: str = "",
) -> NDArray[np.float32]:
    """Unit rows. Only phrases that are neither shipped nor cached are computed."""
    fingerprint, distinct = str(encoder.fingerprint), dict.fromkeys(phrases)
    cache = Location.of(os.environ.get("CCR_CACHE") or ccr_home())
    folder = cache / "phrases" / (fingerprint + tokenizer_checksum)
    shipped = shipped_vectors(fingerprint)
    known = {p: EmbeddedPhrase(shipped[p], cut=False) for p in distinct if p in shipped}
    known |= _read(folder, distinct.keys() - known)
    new = [phrase for phrase in distinct if phrase not in known]
    with progress(task, len(new), unit="phrases") as advance:
        for at in range(0, len(new), _PHRASES_PER_FILE):
            known |= _embed_and_save(tower, new[at : at + _PHRASES_PER_FILE], folder)
            advance(min(_PHRASES_PER_FILE, len(new) - at))
    if cut := [phrase for phrase in distinct if known[phrase].cut]:
        log.warning(
            "The tokenizer of %s cuts the end off %d of the phrases. Shorten them: %s",
            *(encoder.spec, len(cut), some(f"{phrase[:60]!r}..." for phrase in cut)),
        )
    return np.array([known[phrase].vector for phrase in phrases], np.float32)


@torch.inference_mode()
def _embed_and_save(
    tower: TextTower, phrases: list[str], folder: Location
) -> dict[str, EmbeddedPhrase]:
    batches = [tower.encode(phrases[at : at + _BATCH]) for at in range(0, len(phrases), _BATCH)]
    vectors = torch.nn.functional.normalize(torch.cat(batches)).numpy()
    cut, content = [tower.too_long(phrase) for phrase in phrases], io.BytesIO()
    np.savez_compressed(content, phrases=phrases, vectors=vectors, cut=cut)
    try:
        (folder / f"{uuid.uuid4().hex}.npz").write_bytes(content.getvalue())
    except (OSError, CCRError) as error:  # This only costs time later, so the command goes on.
        log.warning("Cannot cache the embeddings of the phrases: %s", error)
    return dict(zip(phrases, map(EmbeddedPhrase, vectors, cut), strict=True))


def _read(folder: Location, wanted: Collection[str]) -> dict[str, EmbeddedPhrase]:
    """Those of `wanted` that are cached. A damaged file's phrases count as not cached."""
    found: dict[str, EmbeddedPhrase] = {}
    for file in folder.children():
        if file.suffix != ".npz" or len(found) == len(wanted):
            continue
        try:
            with file.open() as stream, np.lib.npyio.NpzFile(stream) as arrays:
                phrases = arrays["phrases"].tolist()
                if any(phrase in wanted for phrase in phrases):
                    rows = map(EmbeddedPhrase, arrays["vectors"], arrays["cut"].tolist())
                    found |= {p: row for p, row in zip(phrases, rows, strict=True) if p in wanted}
        except Exception as error:  # zipfile, zlib and NumPy report damage in many ways.
            log.debug("Skipping %s: %s", file, error)
    return found
