"""A scene is a lazy, repeatable sequence of frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from kiosk.errors import KioskError
from kiosk.frames import Frame, Intrinsics
from kiosk.simulator.people import Figure
from kiosk.simulator.render import ROOM_LIGHT, Canvas, Light, Pose
from kiosk.simulator.sensor import D435, D435_CAMERA, Sensor

FPS = 30
MAX_SEGMENT_S = 86_400

type Layout = list[tuple[Figure, Pose]]


@dataclass(frozen=True, slots=True)
class Segment:
    frame_count: int
    get_layout: Callable[[float], Layout]  # the figures and poses at a time in seconds
    light: Light
    noise_keys: tuple[int, ...] = ()  # added to the seeds of each frame's noise, and of its fixed part


@dataclass(frozen=True, slots=True)
class Scene:
    """An iterable of frames at 30 per second, which can be iterated repeatedly. `+` concatenates scenes."""

    segments: tuple[Segment, ...] = ()
    camera: Intrinsics = D435_CAMERA
    sensor: Sensor = D435
    seed: int = 0

    @classmethod
    def from_layout(
        cls,
        seconds: float,
        get_layout: Callable[[float], Layout],
        light: Light = ROOM_LIGHT,
        noise_keys: tuple[int, ...] = (),
    ) -> Scene:
        if not 0 <= seconds <= MAX_SEGMENT_S:
            raise KioskError(f"a simulated scene lasts 0 to {MAX_SEGMENT_S} seconds, not {seconds:g}")
        return cls((Segment(round(seconds * FPS), get_layout, light, noise_keys),))

    def seen_by(self, camera: Intrinsics = D435_CAMERA, sensor: Sensor = D435, seed: int = 0) -> Scene:
        """Return the same scene with another `camera`, `sensor` or noise `seed`."""
        return Scene(self.segments, camera, sensor, seed)

    @property
    def duration_s(self) -> float:
        return len(self) / FPS

    def __add__(self, other: Scene) -> Scene:
        """Concatenate two scenes. The result has the camera of the first."""
        return replace(self, segments=self.segments + other.segments)

    def __len__(self) -> int:
        return sum(segment.frame_count for segment in self.segments)

    def __iter__(self) -> Iterator[Frame]:
        start_index = 0
        for segment in self.segments:
            for index in range(segment.frame_count):
                yield self._render_frame(segment, start_index, index)
            start_index += segment.frame_count

    def __getitem__(self, index: int) -> Frame:
        """Render the frame at `index`, without rendering those before it."""
        index, start_index = range(len(self))[index], 0
        for segment in self.segments:
            if index < start_index + segment.frame_count:
                break
            start_index += segment.frame_count
        return self._render_frame(segment, start_index, index - start_index)

    def _render_frame(self, segment: Segment, start_index: int, index: int) -> Frame:
        canvas = Canvas(self.camera, segment.light)
        # Nearest first, so that occluded pixels are never shaded.
        for figure, pose in sorted(segment.get_layout(index / FPS), key=lambda entry: entry[1].distance_m):
            figure.draw_on_canvas(canvas, pose)
        rng = np.random.default_rng([self.seed, start_index + index, *segment.noise_keys])
        pattern_keys = self.seed, *segment.noise_keys
        return self.sensor.capture_frame(canvas, rng, (start_index + index) / FPS, pattern_keys)
