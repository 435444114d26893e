"""Open DATA of any kind (images, a store or ready embeddings), and get its labels and vectors."""

from __future__ import annotations

import functools
import hashlib
import json
import logging
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL.Image import Image

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import EncoderId, Rows
from ccr_ray.data.concepts import ConceptList
from ccr_ray.data.detect import read_manifest, unused_flag
from ccr_ray.data.images import ImageReader, to_image
from ccr_ray.data.layouts.folders import folder_groups
from ccr_ray.data.manifest import Manifest
from ccr_ray.data.names import SPLITS
from ccr_ray.data.ready import ReadyEmbeddings, is_ready, read_ready
from ccr_ray.embedding.store import Store, is_store, open_store
from ccr_ray.embedding.stored_regions import regions_of
from ccr_ray.inputs.pairing import VectorSource
from ccr_ray.io.remote_file import StoreUnavailable
from ccr_ray.io.storage import Location, Where

log = logging.getLogger(__name__)

Source = Manifest | Store | ReadyEmbeddings

_IN_A_CONTAINER = threading.Lock()  # Threads share the reader's one open container.


@dataclass
class ManifestImages:
    manifest: Manifest = field(repr=False)
    reachable: bool = True  # False after an object store fails, since each failure takes seconds.

    @functools.cached_property
    def _reader(self) -> ImageReader:
        """Shared, because opening an archive takes longer than reading an image from it."""
        return ImageReader(self.manifest.root)

    def name(self, position: int) -> str:
        return str(self.manifest.table["id"][int(position)].as_py())

    def open(self, position: int) -> Image | None:
        """Several threads may call it at once."""
        if not self.reachable:
            return None
        row = self.manifest.row(int(position))
        try:
            with nullcontext() if row.get("kind", "file") == "file" else _IN_A_CONTAINER:
                stored = self._reader.stored(row)
            return to_image(stored)
        except InputError:
            return None
        except StoreUnavailable:
            log.warning("The images in %s cannot be fetched, so none is shown.", self.manifest.root)
            self.reachable = False
            return None


@dataclass(frozen=True)
class NoImages:
    """Ready embeddings have no images. A row is named by its split and its place there."""

    starts: tuple[tuple[str, int], ...]
    count: int

    @classmethod
    def of(cls, ready: ReadyEmbeddings) -> NoImages:
        starts = tuple((name, int(rows.positions[0])) for name, rows in ready.splits.items())
        return cls(starts, sum(map(len, ready.splits.values())))

    def name(self, position: int) -> str:
        if position >= self.count:
            raise IndexError(position)
        split, start = next(pair for pair in reversed(self.starts) if pair[1] <= position)
        return f"{split}[{position - start}]"

    def open(self, position: int) -> Image | None:
        return None


def labels_by_split(manifest: Manifest, usable: NDArray[np.bool_]) -> dict[str, Rows]:
    """Each split's usable rows, with empty vectors, so that selecting rows is cheap."""
    y = np.asarray(manifest.table["label"]).astype(np.int64)
    splits = {}
    for split in SPLITS:
        at = np.flatnonzero(usable & np.asarray(pc.equal(manifest.table["split"], split)))
        if len(at):
            splits[split] = Rows(np.empty((len(at), 0), np.float16), y[at], at)
    return splits


def with_vectors(store: Store, splits: Mapping[str, Rows]) -> dict[str, Rows]:
    """The same rows with their vectors, from one pass over the store, and any regions it has."""
    stored = regions_of(store) if store.contents.regions else None
    vectors = store.vectors(np.concatenate([rows.positions for rows in splits.values()]))
    parts = np.split(vectors, np.cumsum([len(rows) for rows in splits.values()])[:-1])
    return {
        name: replace(splits[name], x=x, regions=stored)
        for name, x in zip(splits, parts, strict=True)
    }


def groups_of(manifest: Manifest, options: DataOptions) -> NDArray[Any] | None:
    """Each position's group, from the data set's table or else its folders. None without any."""
    column = manifest.table["group"]
    if column.null_count == len(column) and options.group_folders:
        column = folder_groups(manifest)
    return None if column.null_count == len(column) else column.to_numpy()


def fingerprint_of(names: object, *arrays: NDArray[Any]) -> str:
    digest = hashlib.sha256(json.dumps([names, [array.shape for array in arrays]]).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


def open_data(data: Where, options: DataOptions | None = None, *, labelled: bool = True) -> Source:
    """Unless `labelled` is set, labels that cannot be read are only a warning."""
    embedded = open_embedded(data, options or DataOptions())
    return list_images(data, options, labelled=labelled) if embedded is None else embedded


def open_embedded(data: Where, options: DataOptions) -> Store | ReadyEmbeddings | None:
    """DATA if it is a store or ready embeddings, whose labels and splits no flag can change."""
    if not (stored := is_store(data)) and not is_ready(data):
        return None
    if options.columns or options.folder_labels:
        raise unused_flag(options, f"{Location.of(data)} was labelled when it was embedded")
    return open_store(data) if stored else read_ready(data, options.encoding)


def classes_of(source: Source) -> tuple[str, ...]:
    return source.manifest.classes if isinstance(source, Store) else source.classes


def list_images(
    data: Where, options: DataOptions | None = None, *, labelled: bool = True
) -> Manifest:
    manifest = read_manifest(data, options)
    for warning in (manifest.settled() if labelled else manifest).warnings:
        log.warning("%s", warning)
    if manifest.open_question:
        log.warning("No labels were read. %s", manifest.open_question)
    return manifest


def data_source(source: Source, data: Where) -> VectorSource:
    name = str(Location.of(data))
    if isinstance(source, Manifest):
        return VectorSource(name, "images")
    if isinstance(source, Store):
        return VectorSource(name, "store", source.encoder, source.contents.dim)
    width = next(iter(source.splits.values())).x.shape[1]
    return VectorSource(name, "ready", EncoderId(source.encoder), width)


def concept_source(listed: ConceptList, concepts: Where) -> VectorSource:
    name = str(Location.of(concepts))
    if listed.vectors is None:
        return VectorSource(name, "text")
    return VectorSource(name, "ready", EncoderId(listed.encoder), listed.vectors.shape[1])
