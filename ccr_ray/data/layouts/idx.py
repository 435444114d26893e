"""IDX files, zipped or not, as MNIST and Fashion-MNIST come."""

from __future__ import annotations

import hashlib
import math
import re
import struct
import zlib
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, some
from ccr_ray.data.archives import open_stream
from ccr_ray.data.layouts.lists import name_labels, read_class_names
from ccr_ray.data.limits import MAX_EMBEDDING_ROWS, MAX_PIXELS
from ccr_ray.data.listing import entries, find, stamp_of
from ccr_ray.data.manifest import Manifest, container_rows, named_manifest
from ccr_ray.data.names import split_within
from ccr_ray.io.storage import Location

IDX_IMAGES = re.compile(r"(?P<part>.*)images(?P<joint>[-._])idx[34][-._]ubyte(\.gz)?", re.I)

_MOST_COMPRESSION = 1032  # gzip cannot do better.

# The files name no classes, so Fashion-MNIST is known by the SHA-256 of its train or test labels.
_FASHION_LABELS = {
    "657fbd221bfc9f4198cc14b5619cc33ec57c58dd0e47af4d99d6650759e869a7",
    "3d0e6c6ea990b53b6f8f500a41cac93881d981b315f84578b7d915342ade01e9",
}
_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def read_idx(
    root: Location, only: Location | None = None, encoding: str | None = None
) -> Manifest | None:
    found: dict[str, tuple[Location, re.Match[str]]] = {}
    for file in [only] if only else entries(root):
        if (name := IDX_IMAGES.fullmatch(file.name)) and file.is_file():
            # torchvision keeps each file twice, zipped and not. The unzipped one sorts first.
            found.setdefault(name["part"].lower(), (file, name))
    if not found:
        return None
    splits = [split_within(part) or "train" for part in found]
    if len(set(splits)) < len(splits):
        raise InputError(
            f"{root} holds several IDX data sets: {some(file.name for file, _ in found.values())}. "
            "Put the one that you want in a folder of its own."
        )
    known = read_class_names([root], encoding=encoding)
    parts, labels = [], []
    for split, (file, name) in zip(splits, found.values(), strict=True):
        with ExitStack() as closing:
            shape = _read_shape(open_stream(file, closing), file, (3, 4))
        if math.prod(shape) > file.size() * (_MOST_COMPRESSION if file.suffix == ".gz" else 1):
            raise InputError(f"{file} is truncated: too short for {shape}. Download it again.")
        count = shape[0]
        stem = f"{name['part']}labels{name['joint']}idx1-ubyte"
        if label_file := find([root], stem, f"{stem}.gz"):
            values = _read_labels(label_file, count)
            if not known and hashlib.sha256(values.data).hexdigest() in _FASHION_LABELS:
                known = _FASHION_CLASSES
            labels.append((label_file, pa.chunked_array([values])))
        else:
            labels.append((file, pa.chunked_array([pa.nulls(count, pa.uint8())])))
        parts.append(
            container_rows(file.name, count, kind="idx", stamp=stamp_of(file), split=split)
        )
    names = [name_labels(values, known, file) for file, values in labels]
    return named_manifest(root, "idx", parts, names, known=known)


class IdxImages:
    def __init__(self, file: Location) -> None:
        with ExitStack() as closing:
            self._stream = open_stream(file, closing)
            self._shape = _read_shape(self._stream, file, (3, 4))[1:]
            self._closing = closing.pop_all()
        self._start = self._stream.tell()

    def read(self, offset: int, length: int) -> NDArray[np.uint8]:
        size = math.prod(self._shape)
        self._stream.seek(self._start + offset * size)
        content = self._stream.read(size)
        if len(content) < size:
            raise EOFError("the file ends before this image")
        pixels = np.frombuffer(content, np.uint8).reshape(*self._shape[:2], -1)
        return pixels[:, :, 0] if pixels.shape[2] == 1 else pixels

    def close(self) -> None:
        self._closing.close()


def _read_labels(file: Location, images: int) -> NDArray[np.uint8]:
    with ExitStack() as closing:
        stream = open_stream(file, closing)
        count = _read_shape(stream, file, (1,))[0]
        if count != images:
            raise InputError(
                f"{file} has {count:,} labels for {images:,} images. "
                "Use files from one release of the data set."
            )
        return np.frombuffer(_read_exactly(stream, count, file), np.uint8)


def _read_shape(stream: BinaryIO, file: Location, ranks: tuple[int, ...]) -> tuple[int, ...]:
    magic = _read_exactly(stream, 4, file)
    if magic[:3] != b"\0\0\x08" or magic[3] not in ranks:
        raise InputError(f"{file} is not an IDX file of unsigned bytes. Download it again.")
    shape = struct.unpack(f">{magic[3]}I", _read_exactly(stream, 4 * magic[3], file))
    plausible = 0 < math.prod(shape[1:3]) <= MAX_PIXELS and shape[3:] in ((), (1,), (3,))
    if shape[0] > MAX_EMBEDDING_ROWS or not plausible:
        raise InputError(f"{file} claims the impossible shape {shape}. Download it again.")
    return shape


def _read_exactly(stream: BinaryIO, size: int, file: Location) -> bytes:
    try:
        content = stream.read(size)
    except (EOFError, OSError, zlib.error):
        content = b""
    if len(content) < size:
        raise InputError(f"{file} is truncated or damaged. Download it again.")
    return content
