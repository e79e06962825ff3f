"""Bags of the topics that the realsense-ros driver publishes."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kiosk.errors import KioskError
from kiosk.sources.rig import Lens, Rig
from kiosk.sources.ros import geometry, images
from kiosk.sources.ros.container import Container, Message
from kiosk.sources.ros.rgbd import EncodedImage, RgbdReader

DEPTH_UNIT_M = 0.001  # The driver rescales every camera's depth to millimetres.
MAX_LISTED_NAMES = 12

_COLOR_STREAMS, _ALIGNED_STREAMS = ("color", "rgb"), ("aligned_depth_to_color", "depth_registered")
_IMAGE_NAMES = ("image_raw", "image_rect_raw", "image", "image_color", "image_rect_color", "image_rect")
_TRANSPORTS = ("", "/compressedDepth", "/compressed")
_COLOR_TOPIC = re.compile(
    rf"(.*)/(?:{'|'.join(_COLOR_STREAMS)})/(?:{'|'.join(_IMAGE_NAMES)})(?:/compressed)?"
)


def create_bag_reader(
    path: Path, container: Container, topics: set[str], namespace: str | None
) -> RgbdReader:
    """Read the camera under `namespace`, which may be None if the bag has only one."""
    camera = _CameraTopics(container, topics, _select_namespace(path, topics, namespace))
    color = camera.find_image(_COLOR_STREAMS, ("", "/compressed"))
    if color is None:
        raise KioskError(f"contains no complete colour image under {camera.namespace}/")
    color_lens = camera.find_lens(color)
    if depth := camera.find_image(_ALIGNED_STREAMS, _TRANSPORTS):
        depth_lens = camera.find_lens(depth)
        lens = color_lens or depth_lens or camera.require_lens(color)
        # Aligned depth has the distortion of the colour image, and a decimation filter may change its size.
        rig = Rig(replace(lens, pinhole=(depth_lens or lens).pinhole), lens)
    elif depth := camera.find_image(("depth",), _TRANSPORTS):
        color_lens, depth_lens = color_lens or camera.require_lens(color), camera.require_lens(depth)
        rig = geometry.build_rig(depth_lens, color_lens, camera.find_extrinsics(depth, color))
    else:
        raise KioskError(
            f"has no depth images; record {camera.namespace}/aligned_depth_to_color/image_raw "
            f"or {camera.namespace}/depth/image_rect_raw"
        )
    if re.search(r"/image_rect(_color)?(/|$)", color.topic):  # image_proc has removed the distortion.
        rig = replace(rig, color=Lens(rig.color.pinhole))
    read_colors = partial(_read_images, container, color.topic, False)
    return RgbdReader(
        path, rig, DEPTH_UNIT_M, read_colors, partial(_read_images, container, depth.topic, True)
    )


def _select_namespace(path: Path, topics: set[str], requested: str | None) -> str:
    namespaces = sorted({match[1] for topic in topics if (match := _COLOR_TOPIC.fullmatch(topic))})
    if not namespaces:
        raise KioskError(
            f"has no colour topic such as /camera/color/image_raw; "
            f"its topics are: {_format_names(sorted(topics))}"
        )
    matches = [name for name in namespaces if requested is None or name.strip("/") == requested.strip("/")]
    if len(matches) == 1:
        return matches[0]
    cause = "has several cameras" if matches else f"has no camera {requested}; its cameras are"
    raise KioskError(
        f"{cause}: {_format_names(namespaces)}; choose one, as in '{path}#{namespaces[0] or '/'}'"
    )


def _format_names(names: list[str]) -> str:
    suffix = f" and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else ""
    return (", ".join(name or "/" for name in names[:MAX_LISTED_NAMES]) or "none") + suffix


class _CameraTopics:
    """Finds one camera's messages. A bag may declare a topic that has none."""

    def __init__(self, container: Container, topics: set[str], namespace: str) -> None:
        self._container, self._topics, self.namespace = container, topics, namespace

    def find_image(self, streams: tuple[str, ...], transports: tuple[str, ...]) -> Message | None:
        """Return the first image of the most preferred topic."""
        topics = (
            f"{self.namespace}/{stream}/{name}{transport}"
            for stream in streams
            for transport in transports
            for name in _IMAGE_NAMES
        )
        return next(filter(None, map(self._find_message, topics)), None)

    def find_lens(self, image: Message) -> Lens | None:
        message = self._find_message(_get_info_topic(image))
        return geometry.convert_camera_info(message) if message else None

    def require_lens(self, image: Message) -> Lens:
        if lens := self.find_lens(image):
            return lens
        raise KioskError(f"has no camera info for {image.topic}; record {_get_info_topic(image)}")

    def find_extrinsics(self, depth: Message, color: Message) -> geometry.Pose:
        topic = f"{self.namespace}/extrinsics/depth_to_color"
        if message := self._find_message(topic):
            return geometry.convert_extrinsics(message)
        depth_frame, color_frame = (images.parse_image(image).header.frame_id for image in (depth, color))
        if (pose := geometry.find_transform(self._container, depth_frame, color_frame)) is not None:
            return pose
        raise KioskError(
            f"has unaligned depth but no extrinsics from {depth_frame!r:.80} to {color_frame!r:.80}; "
            f"record {topic}, /tf_static or {self.namespace}/aligned_depth_to_color/image_raw"
        )

    def _find_message(self, topic: str) -> Message | None:
        return self._container.read_first_message(topic) if topic in self._topics else None


def _get_info_topic(image: Message) -> str:
    return f"{image.topic.rpartition('/image')[0]}/camera_info"


def _read_images(
    container: Container, topic: str, is_depth: bool, *, warn_if_unfinished: bool
) -> Iterator[EncodedImage]:
    for message in container.read_messages(topic.__eq__, warn_if_unfinished=warn_if_unfinished):
        decode_pixels = (
            partial(images.decode_message, message, is_depth=True)
            if is_depth
            else partial(_decode_color, message)
        )
        yield EncodedImage(message.stamp_s or message.arrival_s, message.arrival_s, decode_pixels)


def _decode_color(message: Message) -> NDArray[np.uint8]:
    pixels = images.decode_message(message, is_depth=False)
    # image_transport encodes with OpenCV, which assumes BGR, so this format has red and blue exchanged.
    is_swapped = "compressed rgb" in getattr(images.parse_image(message), "format", "")
    return pixels[..., ::-1].copy() if is_swapped else pixels
