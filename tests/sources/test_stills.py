import io
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kiosk import KioskError
from kiosk.sources.stills import read_photo

QUADRANT_COLORS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [220, 220, 220]]], np.uint8)
IMAGE = Image.fromarray(QUADRANT_COLORS).resize((64, 96), Image.Resampling.NEAREST)


def sample_quadrants(frame):
    height, width = frame.color.shape[:2]
    return frame.color[height // 4 :: height // 2, width // 4 :: width // 2].astype(int)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.jpg", "RGB"),
        ("a.jpg", "CMYK"),
        ("a.png", "P"),
        ("a.png", "RGBA"),
        ("a.webp", "RGB"),
        ("사진 é.TIF", "RGB"),
    ],
)
def test_every_format_and_mode_gives_the_same_colours(tmp_path, name, mode):
    IMAGE.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    frame = read_photo(tmp_path / name)
    assert frame.depth is None
    assert np.abs(sample_quadrants(frame) - QUADRANT_COLORS).max() <= 6


def test_heic_orientation_is_applied_once():
    """The file contains IMAGE rotated, with the orientation metadata that a phone would add."""
    frame = read_photo(Path(__file__).with_name("sideways.heic"))
    assert frame.color.shape == (96, 64, 3)
    assert np.abs(sample_quadrants(frame) - QUADRANT_COLORS).max() <= 6


@pytest.mark.parametrize("suffix", [".png", ".pgm"])
@pytest.mark.parametrize("pixels", [np.full((8, 8), 100, np.uint8), np.full((8, 8), 100 * 257, np.uint16)])
def test_grey_keeps_its_brightness(tmp_path, suffix, pixels):
    Image.fromarray(pixels).save(path := tmp_path / f"a{suffix}")
    assert (read_photo(path).color == 100).all()


def test_transparent_pixels_become_white(tmp_path):
    Image.new("RGBA", (8, 8), (10, 20, 30, 0)).save(tmp_path / "a.png")
    assert (read_photo(tmp_path / "a.png").color == 255).all()


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", "RGB"), ("a.jpg", "CMYK"), ("a.png", "RGBA"), ("a.webp", "RGB"), ("a.tif", "RGBA")],
)
@pytest.mark.parametrize(("orientation", "stored"), [(3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")])
def test_exif_rotation_is_applied(tmp_path, name, mode, orientation, stored):
    exif = Image.Exif()
    exif[274] = orientation
    IMAGE.transpose(Image.Transpose[stored]).convert(mode).save(tmp_path / name, exif=exif)
    assert np.abs(sample_quadrants(read_photo(tmp_path / name)) - QUADRANT_COLORS).max() <= 6


def test_a_48_megapixel_photo_is_downscaled(tmp_path):
    IMAGE.resize((6000, 8000), Image.Resampling.NEAREST).save(tmp_path / "a.jpg")
    frame = read_photo(tmp_path / "a.jpg")
    assert frame.color.shape == (1600, 1200, 3)
    assert np.abs(sample_quadrants(frame) - QUADRANT_COLORS).max() <= 6


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_an_oversized_image_is_rejected_before_decoding(tmp_path, side):
    IMAGE.save(path := tmp_path / "a.png")
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(KioskError, match=r"a\.png: larger than the limit"):
        read_photo(path)


def test_a_pipe_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    with pytest.raises(KioskError, match="not a file"):
        read_photo(tmp_path / "a.png")


@given(image_format=st.sampled_from(["PNG", "JPEG", "WEBP", "PPM"]), kept_fraction=st.floats(0, 0.7))
def test_a_truncated_image_raises_a_one_line_error_with_its_path(
    tmp_path_factory, image_format, kept_fraction
):
    IMAGE.save(buffer := io.BytesIO(), image_format)
    path = tmp_path_factory.mktemp("truncated") / "photo"
    path.write_bytes(buffer.getvalue()[: int(buffer.tell() * kept_fraction)])
    with pytest.raises(KioskError, match=r"\A.*photo: .*\Z"):
        read_photo(path)


def build_exif(*entries):
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries) + bytes(4)


ORIENTATION_6 = struct.pack("<HHII", 274, 3, 1, 6)
INVALID_EXIF_BLOCKS = {  # With the expected height.
    "no TIFF header": (b"Exif\0\0" + struct.pack(">5H", 8, 2, 274, 3, 0), 16),
    "truncated header": (b"Exif\0\0II*\0\x08", 16),
    "directory past the end": (b"Exif\0\0II*\0\xff\xff\xff\x7f", 16),
    "orientation as text": (build_exif(struct.pack("<HHI4s", 274, 2, 3, b"up")), 16),
    "resolution as text": (build_exif(ORIENTATION_6, struct.pack("<HHI4s", 282, 2, 3, b"72")), 32),
    "invalid subdirectory": (build_exif(ORIENTATION_6, struct.pack("<HHII", 34665, 4, 1, 2**31)), 32),
    "resolution of one character": (
        build_exif(ORIENTATION_6, struct.pack("<HHI4s", 282, 2, 2, b"7"), struct.pack("<HHII", 296, 3, 1, 2)),
        32,
    ),
    "empty resolution": (
        build_exif(ORIENTATION_6, struct.pack("<HHI4s", 282, 7, 1, b"7"), struct.pack("<HHII", 296, 3, 1, 2)),
        32,
    ),
}


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("name", INVALID_EXIF_BLOCKS)
def test_a_photo_with_an_invalid_exif_block_is_read_with_any_valid_orientation(tmp_path, suffix, name):
    exif, expected_height = INVALID_EXIF_BLOCKS[name]
    Image.new("RGB", (32, 16), "red").save(tmp_path / f"a.{suffix}", exif=exif)
    assert read_photo(tmp_path / f"a.{suffix}").color.shape[0] == expected_height


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic"])
def test_no_corruption_of_the_exif_block_makes_a_photo_unreadable(tmp_path, suffix):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif.update({271: "maker", 282: 72.0, 296: 2})
    Image.new("RGB", (32, 32), "red").save(path, exif=exif.tobytes())
    data = path.read_bytes()
    start = data.index(b"MM\0*")
    for offset in range(start, start + 46):
        path.write_bytes(data[:offset] + b"\x02" + data[offset + 1 :])
        assert read_photo(path).color[0, 0, 0] > 200
