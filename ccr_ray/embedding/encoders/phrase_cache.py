"""Phrase embeddings on disk, in one folder for each encoder.

A file is written whole under a new name and never changed, so processes need no lock.
"""

from __future__ import annotations

import io
import logging
import os
import uuid
import zipfile
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import CCRError
from ccr_ray.core.home import ccr_home
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)


class EmbeddedPhrase(NamedTuple):
    vector: NDArray[np.float32]
    cut: bool  # whether the tokenizer cut its end off


def _folder(fingerprint: str) -> Location:
    return Location.of(os.environ.get("CCR_CACHE") or ccr_home()) / "phrases" / fingerprint


def read_phrases(fingerprint: str, wanted: Collection[str]) -> dict[str, EmbeddedPhrase]:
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
        except (OSError, zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            log.debug("Passing over %s: %s", file, error)
    return found


def save_phrases(fingerprint: str, embedded: Mapping[str, EmbeddedPhrase]) -> None:
    """A cache that cannot be written costs time later, and does not stop the command."""
    vectors, cut = map(np.array, zip(*embedded.values(), strict=True))
    content = io.BytesIO()
    np.savez_compressed(content, phrases=np.array(list(embedded)), vectors=vectors, cut=cut)
    try:
        (_folder(fingerprint) / f"{uuid.uuid4().hex}.npz").write_bytes(content.getvalue())
    except (OSError, CCRError) as error:
        log.warning("Cannot cache the embeddings of the phrases: %s", error)
