"""A DICOM file's first frame, as a viewer shows it."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, pixels

_EXTREMES = np.array([-(2**30), 2**30])


def decode_dicom(content: bytes, check_size: Callable[[int, int], None]) -> Image.Image:
    """Grey values go through the file's table or window, or without one span their own range."""
    dataset = pydicom.dcmread(io.BytesIO(content))
    check_size(dataset.Columns, dataset.Rows)
    _gather_display_tags(dataset)
    stored = pixels.pixel_array(dataset, index=0)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(stored, dataset)
        return Image.fromarray((colours >> 8 * (colours.itemsize - 1)).astype(np.uint8))
    if stored.ndim == 3:
        return Image.fromarray((stored >> max(dataset.BitsStored - 8, 0)).astype(np.uint8))

    values, padding = pixels.apply_modality_lut(stored, dataset), _padding(stored, dataset)
    if "VOILUTSequence" in dataset:
        values, (low, high) = _looked_up(values, dataset.VOILUTSequence[0])
    elif "WindowCenter" in dataset and np.ravel(dataset.get("WindowWidth", 0))[0] > 0:
        values = pixels.apply_windowing(values, dataset)
        low, high = pixels.apply_windowing(_EXTREMES, dataset)
    else:
        shown = values if padding.all() else values[~padding]
        low, high = shown.min(), shown.max()
    grey = (values.astype(np.float32) - float(low)) * (255 / (float(high) - float(low) or 1))
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        grey = 255 - grey
    grey[padding] = 0
    return Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))


def _gather_display_tags(dataset: Dataset) -> None:
    """Move display tags to the top level, where pydicom looks, and drop the empty ones."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            if dataset.get(groups) and (items := dataset[groups][0].get(name)):
                dataset.update(items[0])
    for element in dataset.group_dataset(0x0028):
        if element.is_empty:
            del dataset[element.tag]
    if "RescaleSlope" in dataset or "RescaleIntercept" in dataset:
        dataset.setdefault("RescaleSlope", 1)
        dataset.setdefault("RescaleIntercept", 0)


def _padding(stored: NDArray[Any], dataset: Dataset) -> NDArray[np.bool_]:
    """The pixels that only fill the frame, as do those outside a CT scanner's circle."""
    if (first := dataset.get("PixelPaddingValue")) is None:
        return np.zeros(stored.shape, bool)
    # The cast corrects a signed value that was written as unsigned.
    ends = np.array([first, dataset.get("PixelPaddingRangeLimit", first)]).astype(stored.dtype)
    return (ends.min() <= stored) & (stored <= ends.max())


def _looked_up(values: NDArray[Any], lut: Dataset) -> tuple[NDArray[Any], tuple[Any, Any]]:
    """Values through a VOI table, and its range. pydicom's version can overflow an index."""
    count, first, _ = lut.LUTDescriptor
    table = lut.LUTData
    if isinstance(table, bytes):
        table = np.frombuffer(table, "u1" if len(table) < 2 * (count or 2**16) else "<u2")
    table = np.ravel(table)[: count or None]
    at = np.rint(values.astype(np.float64) - first).clip(0, len(table) - 1).astype(np.intp)
    return table[at], (table.min(), table.max())
