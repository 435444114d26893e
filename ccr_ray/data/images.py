"""Read the image that a row of a manifest refers to."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from ccr_ray.core.errors import InputError
from ccr_ray.data.archives import DAMAGE, ArchiveView, Member, open_archive
from ccr_ray.data.decoding import RejectedImage as RejectedImage
from ccr_ray.data.decoding import decode_image
from ccr_ray.data.layouts.cifar import open_cifar_images
from ccr_ray.data.layouts.idx import open_idx_images
from ccr_ray.data.layouts.parquet import open_parquet_images
from ccr_ray.data.limits import MAX_IMAGE_BYTES, too_large
from ccr_ray.data.listing import locate
from ccr_ray.io.remote_file import StoreUnavailable
from ccr_ray.io.storage import Location

# An encoded file, or the pixels themselves where a container stores those.
Stored = bytes | NDArray[np.uint8]

_REQUESTS_AT_ONCE = 16
# Each opens a file of many images, and gives a function from an offset and a length to an image.
_CONTAINERS: dict[str, Callable[[Location], Any]] = {
    "cifar": open_cifar_images,
    "idx": open_idx_images,
    "parquet": open_parquet_images,
    "tar": open_archive,
    "zip": open_archive,
}


def to_image(stored: Stored) -> Image.Image:
    if isinstance(stored, bytes):
        return decode_image(stored)
    return Image.fromarray(stored).convert("RGB")


class ImageReader:
    """Reads the images of one manifest. Picklable, and for one thread at a time.

    It keeps the last container open, so rows are fastest in manifest order.
    """

    def __init__(self, root: Location) -> None:
        self.root = root
        self._key: tuple[str, str, str] | None = None  # of the open container
        self._closing = contextlib.ExitStack()

    def __reduce__(self) -> tuple[type[ImageReader], tuple[Location]]:
        return type(self), (self.root,)

    def __del__(self) -> None:
        self._closing.close()

    def read(self, row: Mapping[str, Any]) -> Image.Image:
        """The row's image in RGB. Raises `RejectedImage` with the reason if there is none."""
        return to_image(self.stored(row))

    def stored(self, row: Mapping[str, Any]) -> Stored:
        """The row's image as the data set stores it, not yet decoded."""
        try:
            if row.get("kind", "file") == "file":
                return _read_file(locate(self.root, row["path"]))
            _check_length(length := int(row["length"]))
            found = self._container(row)(int(row["offset"]), length)
            if row["kind"].startswith(("tar", "zip")):
                with found as stream:
                    return stream.read(length)
            if isinstance(found, bytes):
                _check_length(len(found))
            return _read_file(found) if isinstance(found, Location) else found
        except RejectedImage:
            raise
        except FileNotFoundError:
            raise RejectedImage("the file is missing") from None
        except OSError as error:
            if isinstance(error.__cause__, StoreUnavailable):  # indexed_gzip wraps the real error.
                raise error.__cause__ from None
            raise RejectedImage(f"cannot be read: {error.strerror or error}") from None
        except (*DAMAGE, InputError, IndexError, pa.ArrowException) as error:
            if isinstance(error, MemoryError):
                raise
            raise RejectedImage(f"its container is truncated or damaged: {error}") from None

    def ahead(self, rows: Sequence[Mapping[str, Any]]) -> Iterator[Callable[[], Stored]]:
        """For each row, a function that returns what `stored` would.

        A request to an object store takes longer than decoding an image, so separate files are
        fetched several at a time. Images in a container share its stream, and are read in turn.
        """
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            for at in range(0, len(rows), _REQUESTS_AT_ONCE):
                yield from [
                    pool.submit(self.stored, row).result
                    if self.root.scheme and row.get("kind", "file") == "file"
                    else functools.partial(self.stored, row)
                    for row in rows[at : at + _REQUESTS_AT_ONCE]
                ]

    def _container(self, row: Mapping[str, Any]) -> Callable[[int, int], Any]:
        if (key := (row["path"], row["stamp"], row["kind"])) != self._key:
            self._key = None
            self._closing.close()
            file = locate(self.root, row["path"])
            kind, _, place = row["kind"].partition(" at ")
            if place:  # The container lies within the archive `file`.
                offset, length, name = place.split(" ", 2)
                members = {name: Member(row["path"], file.suffix, int(offset), int(length))}
                file = self._closing.enter_context(ArchiveView(self.root, file, members)).top / name
            self._read, self._key = self._closing.enter_context(_CONTAINERS[kind](file)), key
        return self._read


def _read_file(file: Location) -> bytes:
    # Asking first also keeps a named pipe from blocking the read for ever.
    if file.local and not file.is_file():
        raise FileNotFoundError
    with file.open() as stream:
        stream.seek(0, 2)
        _check_length(stream.tell())
        stream.seek(0)
        return stream.read()


def _check_length(length: int) -> None:
    if length > MAX_IMAGE_BYTES:
        raise RejectedImage(f"the file has {too_large(length, MAX_IMAGE_BYTES)}")
