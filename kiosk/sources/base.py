"""The protocol that cameras and recordings implement."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, Self

from kiosk.frames import Frame


@dataclass(frozen=True, slots=True)
class SourceStatus:
    """The state of a source after its most recent `read`."""

    has_started: bool = False  # A first frame has been obtained.
    has_ended: bool = False  # No further frame will arrive.
    error_message: str | None = None  # Why no frames arrive.
    notice: str | None = None  # Why the frames are degraded.
    dropped_frame_count: int = 0  # Frames that were skipped, rejected or superseded by a newer one.


class Source(Protocol):
    """Frames in timestamp order. The daemon polls `read`; commands iterate."""

    @property
    def is_live(self) -> bool:
        """Whether the frames show the present. Only a camera's do."""

    @property
    def has_depth(self) -> bool:
        """Whether the source provides depth. An individual frame may still lack it."""

    @property
    def status(self) -> SourceStatus: ...

    def read(self, timeout_s: float) -> Frame | None:
        """Return the next frame in real time, or None if none is due within `timeout_s`."""

    def get_frame_age_s(self, frame: Frame) -> float:
        """Return the time since `frame`, a result of `read`, was captured or was due."""

    def __iter__(self) -> Iterator[Frame]:
        """Yield frames as soon as they are available, and raise KioskError on a failure."""

    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()
