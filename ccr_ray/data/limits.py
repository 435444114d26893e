"""The largest inputs that ccr-ray reads. Each lies above real use; docs/data.md lists them."""

from __future__ import annotations

from ccr_ray.core.errors import InputError
from ccr_ray.io.storage import Location

MB = 1024**2

MAX_PIXELS = 160_000_000  # A medium-format camera takes 151 million.
MAX_ASPECT_RATIO = 1_000  # Encoders scale the short side up, so a thin strip grows enormous.
MAX_IMAGE_BYTES = 512 * MB
MAX_CIFAR_BATCH_BYTES = 512 * MB  # CIFAR-100's train file has 148 MB.
MAX_TABLE_BYTES = 1024 * MB  # The train list of Places365-Challenge has 8 million lines.
MAX_ARCHIVE_FILES = 2_500_000  # Places365 has 2.2 million images.
MAX_ARCHIVE_BYTES = 2 * 1024**2 * MB  # unpacked
MAX_ARCHIVE_GROWTH = 100  # on unpacking. Images hardly compress.
MAX_TABLE_COLUMNS = 25_000  # One a class of ImageNet-21k.
MAX_CLASSES = 100_000  # ImageNet-21k has 21,841.
MAX_CONCEPTS = 100_000  # The paper's longest list has 4,523.
MAX_CONCEPT_FILE_BYTES = 16 * MB
MAX_PHRASE_CHARACTERS = 2_000  # Encoders read about 350.
MAX_EMBEDDING_WIDTH = 16_384
MAX_EMBEDDING_ROWS = 100_000_000


def too_large(size: int, limit: int) -> str:
    return f"{size / MB:,.1f} MB, and the limit is {limit / MB:,.7g} MB"


def check_size(file: Location, limit: int) -> None:
    """Refuse a missing or oversized file before any of it is read."""
    if not file.is_file():
        state = "is a folder, not a file" if file.is_dir() else "does not exist"
        raise InputError(f"{file} {state}. Check the path.")
    if (size := file.size()) > limit:
        raise InputError(
            f"{file} has {too_large(size, limit)}. Check that it is the right file, or shorten it."
        )
