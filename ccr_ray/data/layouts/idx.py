"""IDX files, gzipped or not, as MNIST and Fashion-MNIST come."""

from __future__ import annotations

import hashlib
import math
import re
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, some
from ccr_ray.data.archives import open_stream
from ccr_ray.data.limits import MAX_EMBEDDING_ROWS, MAX_PIXELS
from ccr_ray.data.listing import find, stamp_of
from ccr_ray.data.manifest import Manifest, container_rows, make_manifest
from ccr_ray.data.names import name_labels, split_within
from ccr_ray.data.text import read_class_names
from ccr_ray.io.storage import Location

_IMAGES = re.compile(r"(?P<part>.*)images(?P<joint>[-._])idx[34][-._]ubyte(\.gz)?", re.IGNORECASE)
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


def read_idx(root: Location, files: Sequence[Location], encoding: str | None) -> Manifest | None:
    found: dict[str, re.Match[str]] = {}
    for file in files:
        if (name := _IMAGES.fullmatch(file.name)) and file.is_file():
            # torchvision keeps each file twice, gzipped and not. The plain one sorts first.
            found.setdefault(name["part"].lower(), name)
    if not found:
        return None
    splits = {split_within(part) or "train": name for part, name in found.items()}
    if len(splits) < len(found):
        names = some(name[0] for name in found.values())
        raise InputError(f"{root} holds several IDX data sets: {names}. Give each its own folder.")
    known, read = read_class_names([root], encoding), []
    for split, name in splits.items():
        with open_stream(file := root / name[0]) as stream:
            shape = _read_shape(stream, file, (3, 4))
        if math.prod(shape) > file.size() * (_MOST_COMPRESSION if file.suffix == ".gz" else 1):
            raise InputError(f"{file} is truncated: too short for {shape}. Download it again.")
        stem = f"{name['part']}labels{name['joint']}idx1-ubyte"
        source = find([root], stem, f"{stem}.gz")
        labels = _read_labels(source, shape[0]) if source else np.full(shape[0], -1)
        if not known and hashlib.sha256(labels.data).hexdigest() in _FASHION_LABELS:
            known = _FASHION_CLASSES
        read.append((split, file, labels, source))
    parts = []
    for split, file, labels, source in read:
        columns = {"stamp": stamp_of(file), "label": name_labels(labels, known, source)}
        parts.append(container_rows(file.name, len(labels), kind="idx", split=split, **columns))
    return make_manifest(root, "idx", parts, known)


@contextmanager
def open_idx_images(file: Location) -> Iterator[Callable[[int, int], NDArray[np.uint8]]]:
    with open_stream(file) as stream:
        shape = _read_shape(stream, file, (3, 4))[1:]
        start, size = stream.tell(), math.prod(shape)

        def read(offset: int, length: int) -> NDArray[np.uint8]:
            stream.seek(start + offset * size)
            pixels = np.frombuffer(_read(stream, size, file), np.uint8)
            return pixels.reshape(shape if shape[2:] == (3,) else shape[:2])

        yield read


def _read_labels(file: Location, images: int) -> NDArray[np.uint8]:
    with open_stream(file) as stream:
        if (count := _read_shape(stream, file, (1,))[0]) != images:
            raise InputError(
                f"{file} has {count:,} labels for {images:,} images. "
                "Use files from one release of the data set."
            )
        return np.frombuffer(_read(stream, count, file), np.uint8)


def _read_shape(stream: BinaryIO, file: Location, ranks: tuple[int, ...]) -> tuple[int, ...]:
    magic = _read(stream, 4, file)
    if magic[:3] != b"\0\0\x08" or magic[3] not in ranks:
        raise InputError(f"{file} is not an IDX file of unsigned bytes. Download it again.")
    shape = struct.unpack(f">{magic[3]}I", _read(stream, 4 * magic[3], file))
    plausible = 0 < math.prod(shape[1:3]) <= MAX_PIXELS and shape[3:] in ((), (1,), (3,))
    if shape[0] > MAX_EMBEDDING_ROWS or not plausible:
        raise InputError(f"{file} claims the impossible shape {shape}. Download it again.")
    return shape


def _read(stream: BinaryIO, size: int, file: Location) -> bytes:
    with suppress(EOFError, OSError, zlib.error):
        if len(content := stream.read(size)) == size:
            return content
    raise InputError(f"{file} is truncated or damaged. Download it again.")
