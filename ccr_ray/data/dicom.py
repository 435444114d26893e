"""A DICOM file's first frame, as a viewer shows it."""

from __future__ import annotations

import io
from collections.abc import Callable

import numpy as np
import pydicom
from PIL import Image
from pydicom import pixels

_EXTREMES = np.array([-(2**30), 2**30])


def decode_dicom(content: bytes, check_size: Callable[[int, int], None]) -> Image.Image:
    """Grey values go through the file's own window, or without one span their own range."""
    dataset = pydicom.dcmread(io.BytesIO(content))
    check_size(dataset.Columns, dataset.Rows)
    values = pixels.pixel_array(dataset, index=0)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, dataset)
        return Image.fromarray((values >> 8 * (values.itemsize - 1)).astype(np.uint8))
    if values.ndim == 3:
        return Image.fromarray((values >> max(dataset.BitsStored - 8, 0)).astype(np.uint8))
    values = pixels.apply_modality_lut(values, dataset)
    low, high = values.min(), values.max()
    if dataset.get("VOILUTSequence") or dataset.get("WindowWidth"):
        if dataset.get("VOILUTSequence"):
            values = np.rint(values).astype(np.int64)
        values = pixels.apply_voi_lut(values, dataset)
        low, high = sorted(pixels.apply_voi_lut(_EXTREMES, dataset))
    grey = (values.astype(np.float32) - float(low)) * (255 / (float(high) - float(low) or 1))
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        grey = 255 - grey
    return Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
