"""A picture reaches the model as a viewer shows it."""

import struct

import numpy as np
import pytest
from PIL import Image

from intone import IntoneError
from intone.core.images import ImagePreparation
from intone.data.images import Frame, read_image

GREY = (np.arange(24).reshape(4, 6) * 11).astype(np.uint8)
STROKE = GREY % 3 == 0


def read(path, channels=1):
    return read_image(path, Frame(channels, 4, 6, False), ImagePreparation(), raw=True)[0][..., 0]


def write_tiff(path, pixels, bits, photometric=1, sample_format=1):
    """Uncompressed grey, in forms that Pillow does not write."""
    if bits == 12:
        strip = np.packbits(pixels.astype(int).reshape(-1, 1) >> np.arange(12)[::-1] & 1).tobytes()
    else:
        strip = pixels.astype(f"<i{bits // 8}" if sample_format == 2 else f"<u{bits // 8}").tobytes()
    tags = {256: 6, 257: 4, 258: bits, 262: photometric, 273: 8, 279: len(strip), 339: sample_format}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(strip)) + strip + directory)


@pytest.mark.parametrize(
    ("bits", "sample_format", "white"),
    [(12, 1, 4095), (16, 2, 32767), (32, 1, 2**32 - 1), (32, 2, 2**31 - 1), (32, 2, 65535), (32, 2, 255)],
)
def test_deep_grey(tmp_path, bits, sample_format, white):
    write_tiff(tmp_path / "a.tif", np.rint(GREY / 255 * white), bits, sample_format=sample_format)
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), GREY)


@pytest.mark.parametrize("bits", [8, 16])
def test_white_is_zero(tmp_path, bits):
    write_tiff(tmp_path / "a.tif", np.rint((1 - GREY / 255) * (2**bits - 1)), bits, photometric=0)
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), GREY)


@pytest.mark.parametrize(
    ("bits", "low", "message"), [(16, 0, "0 to 4048"), (32, 0, "0 to 4048"), (32, -1000, "-1000")]
)
def test_pixels_of_a_range_that_the_file_does_not_state(tmp_path, bits, low, message):
    write_tiff(tmp_path / "a.tif", GREY.astype(int) * 16 + low, bits, sample_format=2 if low else 1)
    with pytest.raises(IntoneError, match=f"a.tif: its pixels go from {message}"):
        read(tmp_path / "a.tif")


def test_signed_bytes_are_refused(tmp_path):
    write_tiff(tmp_path / "a.tif", GREY // 2, 8, sample_format=2)
    with pytest.raises(IntoneError, match="signed pixels"):
        read(tmp_path / "a.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "options"), [("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"}), ("a.png", {})]
)
def test_orientations(tmp_path, name, options, orientation):
    turned = GREY[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(turned.T if orientation > 4 else turned).save(tmp_path / name, exif=exif, **options)
    np.testing.assert_array_equal(read(tmp_path / name), GREY)


def test_a_mistyped_tag_does_not_hinder_the_turn(tmp_path):
    orientation, resolution_as_text = (
        struct.pack("<HHII", 0x0112, 3, 1, 3),
        struct.pack("<HHI4s", 0x011A, 2, 3, b"72"),
    )
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.fromarray(GREY[::-1, ::-1]).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(read(tmp_path / "a.jpg"), GREY, atol=2)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("ink", [0, 90, 255])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        *((name, lambda x: x.convert("RGBA")) for name in ("a.png", "a.tif", "a.gif", "a.webp")),
        ("a.png", lambda x: x),
        ("a.png", lambda x: x.convert("RGBA").quantize(2)),
    ],
)
def test_a_drawing_on_a_transparent_background(tmp_path, name, change, ink, channels):
    drawing = Image.fromarray(np.dstack([np.full_like(GREY, ink), STROKE * np.uint8(255)]))
    change(drawing).save(tmp_path / name, lossless=True)
    np.testing.assert_array_equal(
        read(tmp_path / name, channels), np.where(STROKE, ink, 0 if ink == 255 else 255)
    )


@pytest.mark.parametrize(("dtype", "ink"), [(np.uint8, 20), (np.uint16, 20 * 257)])
def test_one_transparent_colour(tmp_path, dtype, ink):
    Image.fromarray((STROKE * ink).astype(dtype)).save(tmp_path / "a.png", transparency=0)
    np.testing.assert_array_equal(read(tmp_path / "a.png"), np.where(STROKE, 20, 255))


@pytest.mark.parametrize("alpha", [0, 255])
def test_an_unused_alpha_channel(tmp_path, alpha):
    Image.fromarray(np.dstack([GREY, np.full_like(GREY, alpha)])).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read(tmp_path / "a.png"), GREY)
