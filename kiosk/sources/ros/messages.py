"""Decoders for a recording's records, with memory limits that no corrupt length field can raise."""

import bz2
import io
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import lz4.frame  # type: ignore[import-untyped]
import structlog
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from kiosk.errors import KioskError
from kiosk.sources.files import add_error_context

MAX_RECORD_BYTES = 64 * 2**20  # A 4K frame with its depth is 42 MB.
MAX_ZSTD_FRAMES = 16  # Bounds the decoding time. kiosk and the SDK write one frame per record.
IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
TF_MESSAGE = "tf2_msgs/msg/TFMessage"
STRING = "std_msgs/msg/String"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"

_ZSTD_BLOCK_BYTES = 2**22
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


@cache
def get_ros1_typestore() -> Typestore:
    typestore = get_typestore(Stores.ROS1_NOETIC)
    typestore.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_MESSAGE))
    return typestore


@cache
def get_ros2_typestore() -> Typestore:
    return get_typestore(Stores.ROS2_HUMBLE)


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception to a KioskError that names `path`: decoders raise many types on corrupt data."""
    with add_error_context(path):
        try:
            yield
        except OSError:
            raise
        except Exception as error:
            raise convert_read_error(error) from error


def convert_read_error(error: Exception) -> KioskError:
    if isinstance(error, KioskError):
        return KioskError(str(error))
    return make_corruption_error(f"{type(error).__name__}: {str(error)[:100]}")


def make_corruption_error(detail: str) -> KioskError:
    return KioskError(
        f"damaged ({' '.join(detail.split())}); `kiosk recording recover` saves the readable frames"
    )


def warn_unfinished(path: Path) -> None:
    structlog.get_logger().warning("the recording is unfinished; reading its complete frames", file=str(path))


def check_record_size(size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise make_corruption_error(f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MB")


def decompress_record(data: bytes, compression: str) -> bytes:
    max_bytes = MAX_RECORD_BYTES + 1
    if compression == "zstd":
        data = _decompress_zstd(data, max_bytes)
    elif compression == "lz4":
        decoder = lz4.frame.LZ4FrameDecompressor()
        data = decoder.decompress(data, max_bytes)
        if not decoder.eof and len(data) < max_bytes:
            raise EOFError("a compressed block is truncated")
    elif compression == "bz2":
        data = bz2.BZ2Decompressor().decompress(data, max_bytes)
    elif compression not in ("", "none"):
        raise make_corruption_error(f"unknown compression {compression[:20]!r}")
    check_record_size(len(data))
    return data


def decompress_message(data: bytes) -> bytes:
    """Undo rosbag2's per-message compression. A CDR message never starts with the zstd magic."""
    return decompress_record(data, "zstd") if data.startswith(_ZSTD_MAGIC) else data


def _decompress_zstd(data: bytes, max_bytes: int) -> bytes:
    """Return up to `max_bytes` bytes of the concatenated zstd frames in `data`."""
    output = io.BytesIO()
    for _ in range(MAX_ZSTD_FRAMES):
        decoder = zstd.ZstdDecompressor()
        while not decoder.eof and (remaining_bytes := max_bytes - output.tell()):
            if decoder.needs_input and not data:
                raise make_corruption_error("a zstd frame is truncated")
            # A single call with `max_bytes` would briefly hold two copies of the output.
            output.write(decoder.decompress(data, min(_ZSTD_BLOCK_BYTES, remaining_bytes)))
            data = b""
        if not (data := decoder.unused_data):
            return output.getvalue()
    raise make_corruption_error(f"a record has more than {MAX_ZSTD_FRAMES} zstd frames")
