"""Scenes at a door. Every visit ends with an empty room, so scenes can be concatenated."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import lru_cache

import numpy as np

from kiosk.errors import KioskError
from kiosk.frames import Frame
from kiosk.simulator.attacks import Attack, build_print
from kiosk.simulator.people import Figure, build_person_figure
from kiosk.simulator.portrait import extract_portrait
from kiosk.simulator.render import ROOM_LIGHT, Light, Pose
from kiosk.simulator.scene import FPS, Layout, Scene
from kiosk.simulator.sensor import Sensor

DEFAULT_POSE = Pose()
ARRIVE_S, STAY_S, LEAVE_S, GAP_S = 1.0, 2.0, 0.6, 1.2
MAX_CROWD_SIZE = 8
# The amplitude of a standing person's sway in each field.
SWAY_AMPLITUDE = Pose(distance_m=0.008, right_m=0.008, up_m=0.003, yaw_deg=4.0, pitch_deg=2.5, roll_deg=1.5)

type Trajectory = Callable[[float], Pose]


def still(person: int, pose: Pose = DEFAULT_POSE, *, light: Light = ROOM_LIGHT, seed: int = 0) -> Frame:
    """Render one frame of `person`."""
    # Identical sensor noise would correlate the depth of different people.
    return _build_still_scene(person, pose, light).seen_by(seed=person << 32 | seed)[0]


def enrolment(person: int, *, light: Light = ROOM_LIGHT) -> Scene:
    """Return two seconds of `person` looking at the camera, then left, right, up and down."""
    times_s = [0.0, 0.3, 0.6, 1.1, 1.4, 1.7, 2.0]
    yaws_deg, pitches_deg = [0, 0, -18, 18, 0, 0, 0], [0, 0, 0, 0, 12, -12, 0]

    def get_layout(time_s: float) -> Layout:
        yaw, pitch = (float(np.interp(time_s, times_s, angles)) for angles in (yaws_deg, pitches_deg))
        return [(build_person_figure(person), Pose(distance_m=0.55, yaw_deg=yaw, pitch_deg=pitch))]

    # As in `still`, identical noise would correlate different people's references, and lower their scores.
    return Scene.from_layout(times_s[-1], get_layout, light, noise_keys=(person,))


def empty(seconds: float = GAP_S, *, light: Light = ROOM_LIGHT) -> Scene:
    return Scene.from_layout(seconds, lambda _: [], light)


def visit(
    person: int,
    *,
    stay_s: float = STAY_S,
    pose: Pose = DEFAULT_POSE,
    light: Light = ROOM_LIGHT,
    seed: int = 0,
) -> Scene:
    """Return a scene: `person` approaches, stands near `pose` and leaves. `seed` varies the motion."""
    trajectory = _create_visit_trajectory(pose, stay_s, [person, seed])
    return _build_visit_scene(
        stay_s, lambda time_s: [(build_person_figure(person), trajectory(time_s))], light
    )


def print_visit(
    victim: int,
    kind: Attack | str = Attack.FLAT,
    *,
    stay_s: float = STAY_S,
    light: Light = ROOM_LIGHT,
    seed: int = 0,
) -> Scene:
    """Return a scene: another person approaches behind a life-size print of `victim`."""
    attack = Attack(kind)

    def get_layout(time_s: float) -> Layout:
        figure, pose = _build_print_figure(victim, attack, seed)
        return [(figure, _create_visit_trajectory(pose, stay_s, [victim, seed])(time_s))]

    return _build_visit_scene(stay_s, get_layout, light)


def queue(front: int, behind: int, *, stay_s: float = STAY_S, light: Light = ROOM_LIGHT) -> Scene:
    """Return a scene: `front` is at the door, and `behind` is visible over their shoulder."""
    trajectories = [
        (front, _create_visit_trajectory(Pose(0.65, right_m=-0.08), stay_s, [front], side=-1)),
        (behind, _create_visit_trajectory(Pose(1.0, right_m=0.2, up_m=0.05), stay_s, [behind], side=-1)),
    ]
    return _build_visit_scene(
        stay_s,
        lambda time_s: [
            (build_person_figure(person), trajectory(time_s)) for person, trajectory in trajectories
        ],
        light,
    )


def swap(first: int, second: int, *, stay_s: float = STAY_S, light: Light = ROOM_LIGHT) -> Scene:
    """Return a scene: `second` replaces `first` in the same pose between two frames. Each stays `stay_s`."""
    trajectory = _create_visit_trajectory(DEFAULT_POSE, 2 * stay_s, [first, second])

    def get_layout(time_s: float) -> Layout:
        return [(build_person_figure(first if time_s < ARRIVE_S + stay_s else second), trajectory(time_s))]

    return _build_visit_scene(2 * stay_s, get_layout, light)


def crowd(people: Sequence[int], *, seconds: float = 6.0, light: Light = ROOM_LIGHT) -> Scene:
    """Return a scene: `people` cross the view in both directions, facing the camera, the first nearest."""
    if not 1 <= len(people) <= MAX_CROWD_SIZE:
        raise KioskError(f"a simulated crowd has 1 to {MAX_CROWD_SIZE} people, not {len(people)}")
    trajectories = [
        (person, _create_crossing_trajectory(lane, seconds, [person])) for lane, person in enumerate(people)
    ]

    def get_layout(time_s: float) -> Layout:
        return [(build_person_figure(person), trajectory(time_s)) for person, trajectory in trajectories]

    return Scene.from_layout(seconds, get_layout, light) + empty(light=light)


def create_sway_trajectory(pose: Pose, seed: Sequence[int], amplitude_scale: float = 1.0) -> Trajectory:
    """Return the postural sway of a person who stands at `pose`."""
    rng = np.random.default_rng(np.abs(seed))
    frequencies_hz, phases = rng.uniform(0.15, 0.6, (2, 6)), rng.uniform(0, 2 * np.pi, (2, 6))
    centre, amplitude = np.array(astuple(pose)), amplitude_scale * np.array(astuple(SWAY_AMPLITUDE))
    return lambda time_s: Pose(
        *centre + amplitude * np.sin(2 * np.pi * frequencies_hz * time_s + phases).sum(axis=0)
    )


def _build_still_scene(person: int, pose: Pose = DEFAULT_POSE, light: Light = ROOM_LIGHT) -> Scene:
    return Scene.from_layout(1 / FPS, lambda _: [(build_person_figure(person), pose)], light)


def _render_exact_still(person: int) -> Frame:
    """Render `person` without depth noise, which would otherwise become part of a mesh."""
    return _build_still_scene(person).seen_by(sensor=Sensor(disparity_noise_px=0))[0]


def _build_visit_scene(stay_s: float, get_layout: Callable[[float], Layout], light: Light) -> Scene:
    if stay_s < 0:
        raise KioskError(f"stay_s={stay_s:g} must not be negative")
    return Scene.from_layout(ARRIVE_S + stay_s + LEAVE_S, get_layout, light) + empty(light=light)


def _create_visit_trajectory(
    target_pose: Pose, stay_s: float, seed: Sequence[int], side: int | None = None
) -> Trajectory:
    """Return a trajectory that decelerates from across the room, stays, and exits to one side."""
    sway_trajectory = create_sway_trajectory(target_pose, seed)
    exit_side = side or (-1) ** (sum(seed) % 2)

    def get_pose(time_s: float) -> Pose:
        pose = sway_trajectory(time_s)
        approach_remaining = max(0.0, 1 - time_s / ARRIVE_S) ** 2
        exit_progress = max(0.0, (time_s - ARRIVE_S - stay_s) / LEAVE_S)
        return replace(
            pose,
            distance_m=pose.distance_m + 1.3 * approach_remaining,
            right_m=pose.right_m
            + exit_side * (target_pose.distance_m * exit_progress**2 - 0.3 * approach_remaining),
            up_m=pose.up_m + 0.02 * math.sqrt(approach_remaining) * math.sin(4 * math.pi * time_s),
            yaw_deg=pose.yaw_deg + exit_side * 60 * exit_progress,
        )

    return get_pose


def _create_crossing_trajectory(lane: int, seconds: float, seed: Sequence[int]) -> Trajectory:
    distance_m = 0.8 + 0.16 * lane
    sway_trajectory = create_sway_trajectory(Pose(distance_m, up_m=0.05 * lane - 0.12), seed)
    # Each lane crosses the centre at a different time, so that the first does not occlude the others.
    middle_s = seconds * (0.5 + 0.06 * ((3 * lane + 3) % 8 - 3))

    def get_pose(time_s: float) -> Pose:
        progress = float(np.interp(time_s, [0, middle_s, seconds], [-1, 0, 1]))
        return replace(sway_trajectory(time_s), right_m=(-1) ** lane * progress * (0.52 * distance_m + 0.2))

    return get_pose


@lru_cache(maxsize=4)
def _build_print_figure(victim: int, kind: Attack, seed: int) -> tuple[Figure, Pose]:
    wearer = _render_exact_still(victim + 1000 + seed) if kind is Attack.WRAPPED else None
    meshes, pose = build_print(
        extract_portrait(_render_exact_still(victim)), kind, np.random.default_rng([victim, seed]), wearer
    )
    return Figure(meshes, [], is_prelit=True), pose
