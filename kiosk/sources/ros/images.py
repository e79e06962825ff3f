"""Decoders for sensor_msgs/Image, and for the `compressed` and `compressedDepth` image transports."""

import io
import struct
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kiosk.errors import KioskError
from kiosk.sources.rig import MAX_PIXELS
from kiosk.sources.ros.container import Message
from kiosk.sources.ros.messages import COMPRESSED_IMAGE, IMAGE, make_corruption_error

# Bytes per pixel, and the conversion to RGB.
_COLOR_ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8UC3": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "8UC4": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "8UC1": (1, cv2.COLOR_GRAY2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
}
_DEPTH_HEADER = struct.Struct("<iff")  # compressedDepth's format, and its two quantisation parameters.
_PNG_MAGIC = b"\x89PNG"
_MAX_RVL_NIBBLES = 8  # For one value.


def parse_image(message: Message) -> Any:
    return message.parse_as(COMPRESSED_IMAGE if _is_compressed(message) else IMAGE)


def decode_message(message: Message, *, is_depth: bool) -> NDArray[Any]:
    image = parse_image(message)
    if not _is_compressed(message):
        return decode_depth(image) if is_depth else decode_color(image)
    return _decode_compressed_depth(image) if is_depth else _decode_image_file(image.data.tobytes(), is_depth)


def decode_color(image: Any) -> NDArray[np.uint8]:
    """Return the RGB pixels of a sensor_msgs/Image."""
    if image.encoding not in _COLOR_ENCODINGS:
        raise KioskError(f"colour is stored as {image.encoding[:20]!r}; record it as RGB8")
    pixel_bytes, conversion = _COLOR_ENCODINGS[image.encoding]
    pixels = _reshape_pixels(image, pixel_bytes)
    return pixels.copy() if conversion is None else np.asarray(cv2.cvtColor(pixels, conversion), np.uint8)


def decode_depth(image: Any) -> NDArray[np.uint16]:
    """Return 16-bit depth as it is stored, and floating-point metres as millimetres."""
    byte_order = ">" if image.is_bigendian else "<"
    if image.encoding == "32FC1":
        return _convert_to_millimetres(_reshape_pixels(image, 4).view(f"{byte_order}f4")[..., 0])
    if image.encoding not in ("16UC1", "mono16"):
        raise KioskError(f"depth is stored as {image.encoding[:20]!r}; record it as Z16")
    return _reshape_pixels(image, 2).view(f"{byte_order}u2")[..., 0].astype(np.uint16)


def _is_compressed(message: Message) -> bool:
    return "compressed" in message.topic.rpartition("/")[2]


def _decode_compressed_depth(image: Any) -> NDArray[np.uint16]:
    data = image.data.tobytes()
    if "compressedDepth" not in image.format or data.startswith(_PNG_MAGIC):
        return _decode_image_file(data, is_depth=True)
    payload = data[_DEPTH_HEADER.size :]
    values = _decode_rvl(payload) if "rvl" in image.format else _decode_image_file(payload, is_depth=True)
    if not image.format.startswith("32F"):
        return values
    _, scale, offset = _DEPTH_HEADER.unpack_from(data)  # The values are quantised inverse depth.
    with np.errstate(all="ignore"):
        return _convert_to_millimetres(np.where(values > 0, scale / (values - offset), 0))


def _reshape_pixels(image: Any, pixel_bytes: int) -> NDArray[np.uint8]:
    rows: NDArray[np.uint8] = image.data.reshape(image.height, image.step)
    return rows[:, : image.width * pixel_bytes].reshape(image.height, image.width, pixel_bytes)


def _convert_to_millimetres(depth_m: NDArray[Any]) -> NDArray[np.uint16]:
    return np.rint(np.where((depth_m > 0) & (depth_m < 65.535), depth_m, 0) * 1000).astype(np.uint16)


def _decode_image_file(data: bytes, is_depth: bool) -> NDArray[Any]:
    name, formats = "depth" if is_depth else "colour", ["PNG", "JPEG"]
    try:
        with Image.open(io.BytesIO(data), formats=formats) as image:
            image.verify()  # Decoding alone does not check the CRC of a PNG's pixel data.
        with Image.open(io.BytesIO(data), formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise KioskError(
                    f"{name} is {image.width}x{image.height}, over the limit of {MAX_PIXELS} pixels"
                )
            if is_depth and image.mode != "I;16":
                raise KioskError(f"depth is a {image.format} in mode {image.mode}; record compressedDepth")
            return np.array(image if is_depth else image.convert("RGB"))
    except (OSError, SyntaxError) as error:  # Pillow raises these for corrupt data; there is no I/O here.
        raise make_corruption_error(f"a {name} image is not a valid PNG or JPEG") from error


def _decode_rvl(data: bytes) -> NDArray[np.uint16]:
    """Decode Wilson's RVL (2017): alternating runs of zeros and of zigzag-coded differences."""
    width, height = struct.unpack_from("<II", data)
    if not 0 < width * height <= MAX_PIXELS or len(data) > 4 * width * height + 16:
        raise make_corruption_error(f"an RVL image of {len(data)} bytes is {width}x{height}")
    values = _decode_rvl_values(data[8:])
    is_difference, is_nonzero = np.zeros(len(values), bool), np.zeros(width * height, bool)
    value_index = pixel_index = 0
    while pixel_index < width * height:
        zero_count, nonzero_count = values[value_index : value_index + 2].tolist()
        value_index, pixel_index = value_index + 2 + nonzero_count, pixel_index + zero_count + nonzero_count
        is_difference[value_index - nonzero_count : value_index] = True
        is_nonzero[pixel_index - nonzero_count : pixel_index] = True
    differences, depth = values[is_difference], np.zeros(width * height, np.uint16)
    depth[is_nonzero] = np.cumsum((differences >> 1) ^ -(differences & 1))
    return depth.reshape(height, width)


def _decode_rvl_values(data: bytes) -> NDArray[np.int32]:
    """Each nibble of a word, from the top, has a continuation bit and 3 bits of a value, the lowest first."""
    octets = np.frombuffer(data, np.uint8).reshape(-1, 4)[:, ::-1].ravel()
    nibbles = np.column_stack([octets >> 4, octets & 15]).ravel()
    end_indices = np.flatnonzero(nibbles < 8)
    lengths = np.diff(end_indices, prepend=-1)
    values = nibbles[end_indices].astype(np.int32)
    for offset in range(1, min(lengths.max(), _MAX_RVL_NIBBLES)):
        is_longer = lengths > offset
        values[is_longer] = values[is_longer] << 3 | nibbles[end_indices[is_longer] - offset] & 7
    return values
