"""A data set's embeddings on disk or behind a URI: the format, and reading it.

`store.json` is written last and names the index, so readers always see a complete state.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId
from ccr_ray.core.regions import Grid
from ccr_ray.data.manifest import SCHEMA, Manifest
from ccr_ray.embedding.encoders.precision import most_exact
from ccr_ray.embedding.shards import KEY, DamagedShard, Indices, Keys, Shard, list_shards, locate
from ccr_ray.io.formats import read_versioned
from ccr_ray.io.storage import Location, Where

FORMAT_VERSION = 3  # 2 crops long images, and 1 has only float32. All are read in the same way.
HEADER = "store.json"
REJECTED = "rejected.csv"
INDEX_NAME = re.compile(r"index-[0-9a-f]{32}\.parquet")

_ROWS_AT_ONCE = 16_384


class Contents(BaseModel, frozen=True):
    """What the last run that finished left in the store."""

    index: str = Field(pattern=f"^{INDEX_NAME.pattern}$")
    encoder: str
    encoder_fingerprint: str
    notice: str | None
    dim: int
    preprocessing: dict[str, Any]
    precision: dict[str, Any]
    layout: str
    classes: tuple[str, ...]
    images: int
    rejected: int
    data_fingerprint: str
    regions: Grid | None = None  # None if the store has no regions

    @property
    def precisions(self) -> list[str]:
        """The precisions in which the vectors were computed."""
        return list(self.precision.get("computed", ()))

    def shards(self, store: Location, regions: bool = False) -> list[Shard]:
        """Leaves out shards of another encoder or precision, which an unfinished run may add."""
        found = list_shards(store, self.encoder_fingerprint, regions)
        return [shard for shard in found if shard.precision in self.precisions]


class StoreInfo(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    kind: Literal["ccr-ray embedding store"] = "ccr-ray embedding store"
    root: str  # where the images are
    salt: str  # part of every key: the root at the time of the first embedding
    source: str | None = None  # the DATA that was embedded, which may be a table in `root`
    whole_strips: bool = False  # as in `EncoderId`
    contents: Contents | None = None  # None until the first run finishes


@dataclass(frozen=True)
class Store:
    """A complete store. Its manifest lists every image, the rejected ones too."""

    location: Location
    contents: Contents
    manifest: Manifest
    keys: Keys = field(repr=False)
    whole_strips: bool

    @property
    def encoder(self) -> EncoderId:
        held = self.contents
        precision = most_exact(held.precisions)
        return EncoderId(held.encoder, held.encoder_fingerprint, precision, self.whole_strips)

    @property
    def embedded(self) -> NDArray[np.bool_]:
        """Which rows of the manifest have a vector."""
        return np.asarray(self.manifest.table["rejected"].is_null())

    def vectors(self, positions: Indices) -> NDArray[np.float16]:
        """The vectors of these rows. Only one shard at a time is held in memory beside them."""
        vectors = np.empty((len(positions), self.contents.dim), np.float16)
        for _ in range(2):  # Another run may have just moved the rows to a new shard.
            try:
                places = locate(self.contents.shards(self.location), self.keys[positions])
                for shard, rows, images in places.require().by_shard():
                    vectors[images] = shard.read("vectors")[0][rows]
                return vectors
            except DamagedShard as error:
                cause = error
        raise IncompleteStore(
            f"{self.location} lacks the vectors of some images ({cause}). Run `ccr embed` on it "
            "again, which embeds only those."
        )


class IncompleteStore(InputError):
    """The store is unfinished or damaged. Running `ccr embed` again repairs it."""


def is_store(where: Where) -> bool:
    file = Location.of(where) / HEADER
    if not file.is_file():
        return (file.parent / REJECTED).is_file() and bool(list_shards(file.parent))
    # A data set may well have a file of this name.
    with file.open() as stream:
        return b"ccr-ray" in stream.read(256) or (file.parent / "shards").is_dir()


def read_header(location: Location) -> StoreInfo | None:
    """None if the header is missing or damaged. A format that is too new is refused."""
    file = location / HEADER
    damage = (json.JSONDecodeError, UnicodeDecodeError, ValidationError, TypeError, KeyError)
    with contextlib.suppress(FileNotFoundError, *damage):
        if is_store(location) and json.loads(file.read_bytes())["format_version"] > 0:
            record = read_versioned(file, kind="store", newest=FORMAT_VERSION)
            return StoreInfo.model_validate(record)
    return None


def precisions_in(location: Location, encoder: str | None) -> set[str]:
    """The precisions of the shards of the encoder with this fingerprint, finished or not."""
    return {shard.precision for shard in list_shards(location, encoder)}


def open_store(where: Where) -> Store:
    location = Location.of(where)
    if not is_store(location):
        raise InputError(f"{location} is not a store. Make one with `ccr embed`.")
    if (header := read_header(location)) is None:
        raise IncompleteStore(
            f"{location / HEADER} is damaged or missing. Run `ccr embed` on the store again, with "
            "the same --encoder, which rebuilds it."
        )
    if (contents := header.contents) is None:
        raise IncompleteStore(
            f"The embedding into {location} has not finished. To resume it, run the same `ccr "
            "embed` command again."
        )
    rows, keys = read_index(location, contents, [*SCHEMA.names, "rejected"])
    manifest = Manifest(Location.of(header.root), contents.layout, contents.classes, rows)
    return Store(location, contents, manifest, keys, header.whole_strips)


def read_index(location: Location, contents: Contents, columns: list[str]) -> tuple[pa.Table, Keys]:
    try:
        content = (location / contents.index).read_bytes()
        if _index_name(content) != contents.index:
            raise pa.ArrowInvalid("it fails its checksum")
        table = pq.ParquetFile(pa.BufferReader(content)).read([*columns, "key"])
        keys = np.frombuffer(table["key"].combine_chunks().buffers()[1], KEY, len(table))
    except (FileNotFoundError, KeyError, pa.ArrowException) as error:
        raise IncompleteStore(
            f"Cannot read {location / contents.index} ({error}). Run `ccr embed` on the store "
            "again, which rebuilds it."
        ) from None
    return table.drop_columns("key"), keys


def keys_of(manifest: Manifest, salt: str) -> Keys:
    """An image's key depends on its name and stamp (size and time), not its label or split."""
    keys = np.empty(len(manifest), KEY)
    columns = manifest.table.select(["id", "stamp"])
    for at in range(0, len(keys), _ROWS_AT_ONCE):
        ids, stamps = (column.to_pylist() for column in columns.slice(at, _ROWS_AT_ONCE).columns)
        keys[at : at + len(ids)] = [
            hashlib.blake2b(ascii((salt, *image)).encode(), digest_size=KEY.itemsize).digest()
            for image in zip(ids, stamps, strict=True)
        ]
    return keys


def _index_name(content: bytes | memoryview) -> str:
    return f"index-{hashlib.sha256(content).hexdigest()[:32]}.parquet"


def write_index(location: Location, rows: pa.Table, keys: Keys) -> str:
    """Write the manifest's rows with their keys, to a file named after its own checksum."""
    column = pa.Array.from_buffers(pa.binary(KEY.itemsize), len(keys), [None, pa.py_buffer(keys)])
    content = io.BytesIO()
    pq.write_table(rows.append_column("key", column).combine_chunks(), content)
    file = location / _index_name(content.getbuffer())
    if not file.is_file() or file.read_bytes() != content.getbuffer():
        file.write_bytes(content.getvalue())
    return file.name


def data_fingerprint(manifest: Manifest, kept: NDArray[np.bool_], digests: Keys) -> str:
    """A hash of the images' names, labels, splits, groups and stored bytes."""
    digest = hashlib.sha256(json.dumps(manifest.classes).encode())
    rows = manifest.table.select(["id", "label", "split", "group"]).filter(kept)
    for at in range(0, len(rows), _ROWS_AT_ONCE):
        digest.update(json.dumps(rows.slice(at, _ROWS_AT_ONCE).to_pydict()).encode())
    digest.update(digests[kept].tobytes())
    return digest.hexdigest()[:32]
