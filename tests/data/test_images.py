import io
import os
import struct
import tracemalloc
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ccr_ray.data.decoding import decode_image
from ccr_ray.data.images import ImageReader, RejectedImage
from ccr_ray.io.storage import Location
from tests.layouts import encoded, make_image

IMAGE = make_image(1, 1).crop((0, 0, 32, 20))
PIXELS = np.asarray(IMAGE)


def decoded(image, format="PNG", **options):
    result = decode_image(encoded(image, format, **options))
    assert result.mode == "RGB"
    return np.asarray(result)


def png_claiming(width, height):
    content = encoded(Image.new("1", (1, 1)))
    header = b"IHDR" + struct.pack(">2I", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *[("RGB", format) for format in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM")],
        *[("L", "JPEG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("P", "GIF")],
        *[("1", "PNG"), ("RGBA", "PNG"), ("RGB", "AVIF"), ("RGB", "JPEG2000")],
    ],
)
def test_an_opaque_image_decodes_as_plain_pillow_does(mode, format):
    content = encoded(IMAGE.convert(mode), format)
    plain = Image.open(io.BytesIO(content)).convert("RGB")
    assert decode_image(content).tobytes() == plain.tobytes()


@given(colour=st.tuples(*[st.integers(0, 255)] * 3), alpha=st.integers(0, 255))
def test_transparency_is_laid_on_white(colour, alpha):
    expected = np.array(colour) * alpha / 255 + 255 - alpha
    assert np.abs(decoded(Image.new("RGBA", (2, 2), (*colour, alpha))) - expected).max() <= 0.51


@pytest.mark.parametrize(
    ("mode", "format", "clear"),
    [
        ("P", "PNG", 0),
        ("P", "GIF", 0),
        ("L", "PNG", 0),
        ("RGB", "PNG", (0, 0, 0)),
        ("I;16", "PNG", 0),
    ],
)
def test_a_transparent_colour_is_white(mode, format, clear):
    assert (decoded(Image.new(mode, (2, 2)), format, transparency=clear) == 255).all()


@pytest.mark.parametrize(
    ("dtype", "scale", "format"),
    [
        *[("<u2", 257, "PNG"), ("<u2", 257, "TIFF"), (">u2", 257, "TIFF"), ("<u2", 257, "PPM")],
        *[("<u2", 4095 / 255, "TIFF"), ("<u2", 1023 / 255, "PNG"), ("<u2", 1, "PNG")],
        *[("i4", 257, "TIFF"), ("f4", 1 / 255, "TIFF"), ("f4", 1, "TIFF")],
    ],
)
def test_deep_images_are_scaled_not_clipped(dtype, scale, format):
    grey = np.arange(200).reshape(10, 20)
    assert (decoded(Image.fromarray((grey * scale).astype(dtype)), format) == grey[..., None]).all()


@pytest.mark.parametrize("white", [1, 255, 4095])
@pytest.mark.parametrize("resample", [Image.BILINEAR, Image.BICUBIC, Image.LANCZOS])
def test_floats_that_resizing_pushed_out_of_range_keep_their_brightness(white, resample):
    grey = np.zeros((16, 16), np.float32)
    grey[4:9, 4:9], grey[12:] = 1.0000002, 0.5
    resized = Image.fromarray(grey * white).resize((41, 41), resample)
    expected = np.asarray(resized).clip(0, white) * (255 / white)
    assert np.max(resized) > white
    assert np.abs(decoded(resized, "TIFF")[..., 0] - expected).max() <= 0.51


def test_standardised_floats_span_their_own_range():
    values = np.linspace(-2, 2, 256, dtype=np.float32).reshape(16, 16)
    assert decoded(Image.fromarray(values), "TIFF")[..., 0].ravel().tolist() == list(range(256))


@pytest.mark.parametrize("white", [4095, 65_535])
def test_deep_colour_is_scaled_by_the_bits_in_use(white):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    deep = (PIXELS * (white / 255)).round().astype(">u2")
    header = b"IHDR" + struct.pack(">2I5B", 32, 20, 16, 2, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in deep))
    content = b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(data) + chunk(b"IEND")
    assert np.array_equal(decode_image(content), PIXELS)


def test_heic_is_decoded_upright():
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    stored = pillow_heif.from_pillow(Image.fromarray(np.rot90(PIXELS)))
    stored.save(file, quality=-1, chroma=444, exif=exif.tobytes())
    assert np.abs(np.asarray(decode_image(file.getvalue()), int) - PIXELS).max() <= 3


def test_signed_values_are_stretched_over_their_own_range():
    image = Image.fromarray(np.array([[-1000, 0, 4000]], np.int32))
    assert decoded(image, "TIFF")[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, PIXELS[:, ::-1]),
        (3, np.rot90(PIXELS, 2)),
        (6, np.rot90(PIXELS)),
        (8, np.rot90(PIXELS, -1)),
    ],
)
def test_exif_rotation_is_applied_once(format, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert np.array_equal(
        decoded(Image.fromarray(stored), format, exif=exif, lossless=True), PIXELS
    )


def test_damaged_exif_does_not_reject_an_image():
    assert np.array_equal(decoded(IMAGE, exif=b"Exif\0\0nonsense"), PIXELS)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_an_animation_gives_its_first_frame(format):
    red, blue = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    frame = decoded(red, format, save_all=True, append_images=[blue], lossless=True)
    assert (frame == (255, 0, 0)).all()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (encoded(IMAGE, "JPEG")[:-60], "truncated"),
        (encoded(IMAGE)[:-200], "truncated"),
        (encoded(IMAGE, "EPS"), "not an image"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "damaged"),
        (bytes(128) + b"DICM" + bytes(40), "damaged"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (png_claiming(13_000, 13_000), "13,000 x 13,000 pixels, over the limit"),
        (png_claiming(100_000, 100_000), "more pixels than the limit"),
        (png_claiming(1, 50_000), "thinner than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_rejected_with_its_reason(content, reason):
    with pytest.raises(RejectedImage, match=reason):
        decode_image(content)


@given(st.sampled_from(["JPEG", "PNG", "GIF", "WEBP", "BMP"]), st.integers(30, 300), st.binary())
def test_any_damage_gives_an_image_or_a_rejection(format, at, junk):
    content = encoded(IMAGE, format)
    try:
        outcome = decode_image(content[:at] + junk + content[at + len(junk) :]).mode
    except RejectedImage:
        outcome = "rejected"
    assert outcome in ("RGB", "rejected")


def test_huge_files_and_pipes_are_rejected_unread(tmp_path):
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(2**30)
    os.mkfifo(tmp_path / "pipe.png")
    reader = ImageReader(Location.of(tmp_path))
    tracemalloc.start()
    with pytest.raises(RejectedImage, match="the limit is 512 MB"):
        reader.read({"path": "huge.png"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20
    with pytest.raises(RejectedImage, match="missing"):
        reader.read({"path": "pipe.png"})
