"""From a manifest's row to its image."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from ccr_ray.core.errors import InputError
from ccr_ray.data.archive_view import open_member
from ccr_ray.data.archives import DAMAGE, OpenArchive
from ccr_ray.data.decoding import RejectedImage as RejectedImage
from ccr_ray.data.decoding import decode_image
from ccr_ray.data.layouts.cifar import CifarBatch
from ccr_ray.data.layouts.idx import IdxImages
from ccr_ray.data.layouts.parquet import ParquetImages
from ccr_ray.data.limits import MAX_IMAGE_BYTES, too_large
from ccr_ray.data.listing import locate
from ccr_ray.io.remote_file import StoreUnavailable
from ccr_ray.io.storage import Location

# An encoded file, or the pixels themselves where a container stores those.
Stored = bytes | NDArray[np.uint8]

_REQUESTS_AT_ONCE = 16


class Container(Protocol):
    """An open file of many images."""

    def read(self, offset: int, length: int) -> Stored | Location:
        """The image, or the file that the container refers to in its place."""

    def close(self) -> None: ...


_CONTAINERS: dict[str, Callable[[Location], Container]] = {
    "cifar": CifarBatch,
    "idx": IdxImages,
    "parquet": ParquetImages,
    "tar": OpenArchive,
    "zip": OpenArchive,
}


class ImageReader:
    """Reads the images of one manifest. Picklable, and for one thread at a time.

    It keeps the last container open, so rows are fastest in manifest order.
    """

    def __init__(self, root: Location) -> None:
        self.root = root
        self._key: tuple[str, str, str] | None = None
        self._closing = contextlib.ExitStack()
        self._container: Container | None = None

    def __reduce__(self) -> tuple[type[ImageReader], tuple[Location]]:
        return type(self), (self.root,)

    def __del__(self) -> None:
        self.close()

    def read(self, row: Mapping[str, Any]) -> Image.Image:
        """The row's image in RGB. Raises `RejectedImage` with the reason if there is none."""
        stored = self.stored(row)
        if isinstance(stored, bytes):
            return decode_image(stored)
        return Image.fromarray(stored).convert("RGB")

    def stored(self, row: Mapping[str, Any]) -> Stored:
        """The row's image as the data set stores it, not yet decoded."""
        with _rejecting():
            if row.get("kind", "file") == "file":
                return _read_file(locate(self.root, row["path"]))
            _check_length(int(row["length"]))
            found = self._open(row).read(int(row["offset"]), int(row["length"]))
            if isinstance(found, bytes):
                _check_length(len(found))
            return _read_file(found) if isinstance(found, Location) else found

    def ahead(self, rows: Sequence[Mapping[str, Any]]) -> Iterator[Callable[[], Stored]]:
        """For each row, a call that does what `stored` does.

        An object store takes longer to answer than an image takes to decode, so its files are
        asked for several at a time. Unlike a container's images, they share no state.
        """
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            for at in range(0, len(rows), _REQUESTS_AT_ONCE):
                yield from [
                    pool.submit(self.stored, row).result
                    if self.root.scheme and row.get("kind", "file") == "file"
                    else functools.partial(self.stored, row)
                    for row in rows[at : at + _REQUESTS_AT_ONCE]
                ]

    def close(self) -> None:
        self._closing.close()
        self._key = self._container = None

    def _open(self, row: Mapping[str, Any]) -> Container:
        key = (row["path"], row["stamp"], row["kind"])
        if self._container is None or key != self._key:
            self.close()
            file = locate(self.root, row["path"])
            kind, _, place = row["kind"].partition(" at ")
            if place:
                offset, length, name = place.split(" ", 2)
                file, view = open_member(file, name, int(offset), int(length))
                self._closing.callback(view.close)
            self._container = _CONTAINERS[kind](file)
            self._closing.callback(self._container.close)
            self._key = key
        return self._container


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


@contextlib.contextmanager
def _rejecting() -> Iterator[None]:
    try:
        yield
    except (RejectedImage, MemoryError):
        raise
    except FileNotFoundError:
        raise RejectedImage("the file is missing") from None
    except OSError as error:
        if isinstance(error.__cause__, StoreUnavailable):  # indexed_gzip wraps what it meets.
            raise error.__cause__ from None
        raise RejectedImage(f"cannot be read: {error.strerror or error}") from None
    except (*DAMAGE, InputError, IndexError, pa.ArrowException) as e:
        raise RejectedImage(f"its container is truncated or damaged: {e}") from None
