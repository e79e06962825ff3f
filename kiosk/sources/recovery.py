"""Recovery of the readable frames of a corrupt recording."""

from collections.abc import Iterator
from pathlib import Path

import structlog

from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.sources import open_source
from kiosk.sources.recording import repair_frame_timestamps
from kiosk.sources.ros.mcap_reader import is_kiosk_mcap, recover_mcap


def recover_frames(path: Path) -> Iterator[Frame]:
    """Yield every intact frame of kiosk's MCAP. In another format, stop at damage that cannot be skipped."""
    if path.suffix.lower() == ".mcap" and path.is_file() and is_kiosk_mcap(path):
        frames = repair_frame_timestamps(path, recover_mcap(path))
        yield from (frame for frame in frames if isinstance(frame, Frame))
        return
    with open_source(path) as source:
        try:
            yield from source
        except KioskError as error:
            structlog.get_logger().warning("recovery stopped at the first error", error=str(error))
