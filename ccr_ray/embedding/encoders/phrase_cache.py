"""Phrase embeddings on disk, in one folder for each encoder.

A file is written whole under a new name and never changed, so processes need no lock.
"""

from __future__ import annotations

import io
import logging
import os
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ccr_ray.core.errors import CCRError
from ccr_ray.core.home import ccr_home
from ccr_ray.core.problem import EncoderId
from ccr_ray.core.progress import progress
from ccr_ray.embedding.encoders.vocabulary import shipped_vectors
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)

_BATCH = 16
_SECONDS_BETWEEN_SAVES = 10.0


class EmbeddedPhrase(NamedTuple):
    vector: NDArray[np.float32]
    cut: bool  # whether the tokenizer cut its end off


class TextTower(Protocol):
    def too_long(self, phrase: str) -> bool:
        """Whether the tokenizer would cut it."""

    def encode(self, phrases: list[str]) -> Tensor:
        """phrases x dim, of any length."""


def embed_phrases(
    tower: TextTower, encoder: EncoderId, phrases: Sequence[str], task: str = "Embedding phrases"
) -> NDArray[np.float32]:
    """Unit rows, of which only those neither shipped nor cached are computed. Warns of cut ones."""
    fingerprint, distinct = str(encoder.fingerprint), dict.fromkeys(phrases)
    shipped = shipped_vectors(fingerprint)
    known = {p: EmbeddedPhrase(shipped[p], cut=False) for p in distinct if p in shipped}
    known |= _read(fingerprint, distinct.keys() - known)
    known |= _embed(
        tower, fingerprint, [phrase for phrase in distinct if phrase not in known], task
    )
    if cut := [phrase for phrase in distinct if known[phrase].cut]:
        log.warning(
            "The tokenizer of %s cuts the end off %d of the phrases. Shorten them: %s",
            encoder.spec,
            len(cut),
            ", ".join(f"{phrase[:60]!r}..." for phrase in cut[:5]),
        )
    return np.array([known[phrase].vector for phrase in phrases], np.float32)


@torch.inference_mode()
def _embed(
    tower: TextTower, fingerprint: str, phrases: list[str], task: str
) -> dict[str, EmbeddedPhrase]:
    """Saves as it goes, so that an interrupted run loses seconds at most."""
    embedded: dict[str, EmbeddedPhrase] = {}
    unsaved: dict[str, EmbeddedPhrase] = {}
    saved_at = time.monotonic()
    with progress(task, len(phrases), unit="phrases") as advance:
        for at in range(0, len(phrases), _BATCH):
            batch = phrases[at : at + _BATCH]
            vectors = torch.nn.functional.normalize(tower.encode(batch)).numpy()
            rows = map(EmbeddedPhrase, vectors, map(tower.too_long, batch))
            unsaved.update(zip(batch, rows, strict=True))
            last = at + len(batch) == len(phrases)
            if last or time.monotonic() - saved_at >= _SECONDS_BETWEEN_SAVES:
                _save(fingerprint, unsaved)
                embedded |= unsaved
                unsaved, saved_at = {}, time.monotonic()
            advance(len(batch))
    return embedded


def _folder(fingerprint: str) -> Location:
    return Location.of(os.environ.get("CCR_CACHE") or ccr_home()) / "phrases" / fingerprint


def _read(fingerprint: str, wanted: Collection[str]) -> dict[str, EmbeddedPhrase]:
    """Those of `wanted` that are cached. A damaged file's phrases count as not cached."""
    found: dict[str, EmbeddedPhrase] = {}
    for file in _folder(fingerprint).children():
        if file.suffix != ".npz" or len(found) == len(wanted):
            continue
        try:
            with file.open() as stream, np.lib.npyio.NpzFile(stream) as arrays:
                phrases = arrays["phrases"].tolist()
                if any(phrase in wanted for phrase in phrases):
                    rows = map(EmbeddedPhrase, arrays["vectors"], arrays["cut"].tolist())
                    found |= {p: row for p, row in zip(phrases, rows, strict=True) if p in wanted}
        except Exception as error:  # zipfile, zlib and NumPy report damage in many ways.
            log.debug("Passing over %s: %s", file, error)
    return found


def _save(fingerprint: str, embedded: Mapping[str, EmbeddedPhrase]) -> None:
    """A cache that cannot be written costs time later, and does not stop the command."""
    vectors, cut = map(np.array, zip(*embedded.values(), strict=True))
    content = io.BytesIO()
    np.savez_compressed(content, phrases=np.array(list(embedded)), vectors=vectors, cut=cut)
    try:
        (_folder(fingerprint) / f"{uuid.uuid4().hex}.npz").write_bytes(content.getvalue())
    except (OSError, CCRError) as error:
        log.warning("Cannot cache the embeddings of the phrases: %s", error)
