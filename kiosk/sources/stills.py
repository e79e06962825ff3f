"""Readers for image files: ordinary photos, and a depth camera's colour and depth images."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from kiosk.errors import KioskError
from kiosk.frames import Frame, ImageInput, Intrinsics
from kiosk.sources.files import add_error_context, require_file

MAX_PHOTO_SIDE_PX = 1600
MAX_MEGAPIXELS = 120
PHOTO_SUFFIXES = frozenset(".avif .bmp .heic .heif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split())  # noqa: SIM905
# Pillow supports many more formats, and delegates some of them to external programs.
FORMATS = ("PNG", "JPEG", "PPM", "WEBP", "HEIF", "BMP", "TIFF", "AVIF")
MAX_EXIF_RETRY_BYTES = 64 * 2**20
_EXIF_MARKER = re.compile(b"Exif|eXIf")  # A JPEG segment or an AVIF item; a PNG chunk.
_TRANSPOSITIONS = {  # By EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
# Malformed EXIF data is harmless, and `_open_image` enforces the size limit.
warnings.filterwarnings("ignore", module=r"PIL\.")


def read_photo(path: Path | str) -> Frame:
    """Return a photo as a frame without depth, with EXIF orientation applied, within `MAX_PHOTO_SIDE_PX`."""
    with add_error_context(path), _open_image(Path(path)) as image:
        scale = min(1, MAX_PHOTO_SIDE_PX / max(image.size))
        # A JPEG can be decoded at 1/2, 1/4 or 1/8 scale, which is correspondingly faster.
        image.draft(None, (max(1, int(image.width * scale)), max(1, int(image.height * scale))))
        photo = _convert_to_8_bit(image)
        photo.thumbnail((MAX_PHOTO_SIDE_PX, MAX_PHOTO_SIDE_PX), reducing_gap=1.5)
        transposition = _TRANSPOSITIONS.get(_read_orientation(image))
        return Frame(_get_rgb_array(photo if transposition is None else photo.transpose(transposition)))


def load_frame(image: ImageInput) -> Frame:
    """Return a frame for a `Frame`, an RGB array, or the path of a photo."""
    if isinstance(image, Frame):
        return image
    if isinstance(image, np.ndarray):
        return Frame(np.ascontiguousarray(image))
    if isinstance(image, str | PathLike):
        return read_photo(Path(image))
    raise KioskError(f"an image must be a Frame, an RGB array or a path, not {type(image).__name__}")


def read_rgbd_frame(
    color_path: Path, depth_path: Path | None, intrinsics: Intrinsics | None, time_s: float = 0.0
) -> Frame:
    """Return a camera's frame unmodified: rotating or resizing it would invalidate `intrinsics`."""
    with add_error_context(color_path), _open_image(color_path) as image:
        _check_size(image, intrinsics)
        pixels = _get_rgb_array(_convert_to_8_bit(image))
    return Frame(pixels, read_depth(depth_path, intrinsics) if depth_path else None, intrinsics, time_s)


def read_depth(path: Path, intrinsics: Intrinsics | None) -> NDArray[np.uint16]:
    with add_error_context(path), _open_image(path) as image:
        if not image.mode.startswith("I"):
            raise KioskError(f"depth must be a 16-bit grey image, but this one's mode is {image.mode}")
        _check_size(image, intrinsics)
        values = np.asarray(image)
        depth = values.astype(np.uint16)
        if values.itemsize > 2 and not np.array_equal(values, depth):
            raise KioskError("depth must be a 16-bit grey image, but this one has values outside that range")
        return depth


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    require_file(path)
    try:
        # Given a path, Pillow memory-maps the file, which corrupts a TIFF that is stored rotated.
        with path.open("rb") as file, _parse_image(file) as image:
            if image.width * image.height > MAX_MEGAPIXELS * 1e6:
                raise Image.DecompressionBombError
            yield image
    except UnidentifiedImageError:
        raise KioskError("not a readable JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP or PGM image") from None
    except Image.DecompressionBombError:
        raise KioskError(f"larger than the limit of {MAX_MEGAPIXELS} megapixels") from None
    except KioskError, PermissionError:
        raise
    except Exception as error:  # Decoders raise nearly every exception type on a corrupt file.
        raise KioskError(f"the image is truncated or damaged ({' '.join(str(error).split())})") from error


def _parse_image(file: IO[bytes]) -> Image.Image:
    """Open `file`. Pillow parses some EXIF tags while opening, so on failure retry without the EXIF block."""
    try:
        return Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:
        raise
    except Exception:
        file.seek(0)
        data = file.read(MAX_EXIF_RETRY_BYTES)
        if not (match := _EXIF_MARKER.search(data)):
            raise
    start, end = match.span()
    if match[0] == b"eXIf":  # A PNG chunk has its length before its name, and a checksum after its data.
        remainder = data[: start - 4] + data[end + int.from_bytes(data[start - 4 : start]) + 4 :]
        return Image.open(io.BytesIO(remainder), formats=FORMATS)
    image = Image.open(io.BytesIO(data[:start] + b"Skip" + data[end:]), formats=FORMATS)
    if image.format == "JPEG":  # The orientation may still be valid.
        image.info["exif"] = data[start : start - 2 + int.from_bytes(data[start - 2 : start])]
    return image


def _read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, or 1 (upright) if the EXIF block is invalid."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # The EXIF parser raises nearly every exception type.
        return 1


def _check_size(image: Image.Image, intrinsics: Intrinsics | None) -> None:
    if intrinsics and image.size != (intrinsics.width, intrinsics.height):
        raise KioskError(
            f"the image is {image.width}x{image.height}, "
            f"but the intrinsics say {intrinsics.width}x{intrinsics.height}"
        )


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Return 8-bit grey or RGB, with transparent areas composited onto white."""
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 255 rather than scale them.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        background = Image.new("RGB", image.size, "white")
        background.paste(layer, mask=layer)
        return background
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _get_rgb_array(image: Image.Image) -> NDArray[np.uint8]:
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
