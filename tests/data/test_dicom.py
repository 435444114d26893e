"""Expected greys are worked out from the DICOM standard, PS3.3 C.11."""

import io

import numpy as np
import pydicom
import pytest

from ccr_ray.data.decoding import decode_image


def item(**tags):
    dataset = pydicom.Dataset()
    for name, value in tags.items():
        if isinstance(value, tuple):
            dataset.add_new(name, *value)
        else:
            setattr(dataset, name, value)
    return dataset


def greys(values, frames=1, shown="MONOCHROME2", **tags):
    dataset, file = item(SOPClassUID=pydicom.uid.CTImageStorage), io.BytesIO()
    pixels = np.array([[values]] * frames if frames > 1 else [values], np.int16)
    dataset.set_pixel_data(pixels, shown, 16)
    dataset.update(item(**tags))
    dataset.save_as(file, enforce_file_format=True)
    return np.asarray(decode_image(file.getvalue()))[0, :, 0].tolist()


@pytest.mark.parametrize(("bits", "stored"), [(16, "<u2"), (12, None), (8, "<u2"), (8, "u1")])
def test_a_voi_table(bits, stored):
    table = np.linspace(0, 2**bits - 1, 1000).round().astype(int)
    data = ("OW", table.astype(stored).tobytes()) if stored else ("US", table.tolist())
    lut = item(LUTDescriptor=("SS", [1000, 0, bits]), LUTData=data)
    assert greys([-5, 0, 200, 600, 999, 3000], VOILUTSequence=[lut]) == [0, 0, 51, 153, 255, 255]


@pytest.mark.parametrize("place", ["Shared", "PerFrame"])
def test_an_enhanced_file_keeps_its_rescale_and_window_in_functional_groups(place):
    group = item(
        PixelValueTransformationSequence=[item(RescaleSlope=2, RescaleIntercept=-1000)],
        FrameVOILUTSequence=[item(WindowCenter=128, WindowWidth=256)],
    )
    tags = {f"{place}FunctionalGroupsSequence": [group]}
    assert greys([0, 500, 550, 600, 2000], frames=2, **tags) == [0, 0, 100, 200, 255]


@pytest.mark.parametrize(
    "tags",
    [
        {"PixelPaddingValue": ("SS", -2000)},
        {"PixelPaddingValue": ("US", 2**16 - 2000)},
        {"PixelPaddingValue": ("SS", -1500), "PixelPaddingRangeLimit": ("SS", -2048)},
    ],
)
def test_padding_is_black_and_takes_none_of_the_range(tags):
    assert greys([-2000, 0, 20, 100], **tags) == [0, 0, 51, 255]
    assert greys([-2000, 0, 20, 100], shown="MONOCHROME1", **tags) == [0, 255, 204, 0]


@pytest.mark.parametrize(
    "tags",
    [
        {"RescaleSlope": None, "RescaleIntercept": None},
        {"WindowCenter": None, "WindowWidth": 40},
        {"WindowCenter": 0, "WindowWidth": 0},
        {"VOILUTSequence": [], "PixelPaddingValue": ("SS", None)},
    ],
)
def test_an_empty_tag_is_as_good_as_none(tags):
    assert greys([0, 20, 100], **tags) == [0, 51, 255]


def test_a_window_applies_after_half_a_rescale_or_a_negative_one():
    window = {"WindowCenter": 128, "WindowWidth": 256, "VOILUTFunction": ""}
    assert greys([0, 100], RescaleSlope=None, RescaleIntercept=50, **window) == [50, 150]
    assert greys([0, 100], RescaleSlope=-1, RescaleIntercept=200, **window) == [200, 100]


def test_a_window_is_applied_and_not_stretched():
    values = [0, 920, 1000, 1080, 4000]
    assert greys(values) == [0, 59, 64, 69, 255]
    # The window spans 850.5 to 1150.5, so 1000 lies at its middle.
    assert greys(values, WindowCenter=1001, WindowWidth=301) == [0, 59, 127, 195, 255]
    two_windows = {"WindowCenter": [1001, 5], "WindowWidth": [301, 9]}
    assert greys(values, shown="MONOCHROME1", **two_windows) == [255, 196, 128, 60, 0]
    wide = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": 0, "WindowWidth": 10_001}
    assert greys(values, **wide) == [102, 125, 128, 130, 204]
