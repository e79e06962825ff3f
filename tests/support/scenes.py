"""Real RGB-D stills as 640x480 visits: the still's surface and colour, moved in a simulated room."""

import math
from dataclasses import replace

from kiosk.simulator import Pose, Scene, empty
from kiosk.simulator.people import Figure, build_person_figure
from kiosk.simulator.portrait import extract_surface_mesh
from kiosk.simulator.scenes import GAP_S, create_sway_trajectory


def create_visit_scene(frame, *, stay_s=1.5, gap_s=GAP_S, distance_m=0.8, seed=0):
    """Show the person for `stay_s`, then the empty room. `distance_m=None` keeps the capture distance."""
    mesh, capture_distance_m = extract_surface_mesh(frame)
    figure = Figure([mesh], [], is_prelit=True)
    # The mesh has only the surface that the camera saw, so it can rotate by only a few degrees.
    trajectory = create_sway_trajectory(Pose(distance_m or capture_distance_m), [seed], amplitude_scale=0.4)
    return Scene.from_layout(stay_s, lambda time_s: [(figure, trajectory(time_s))]) + empty(gap_s)


def create_visit_sequence(frames, **options):
    """Show the empty room for 0.2 s, then one visit for each of `frames`."""
    return sum(
        (create_visit_scene(frame, seed=seed, **options) for seed, frame in enumerate(frames)), empty(0.2)
    )


def create_passing_scene(person, *, speed_m_per_s=1.0, distance_m=0.9, yaw_deg=0.0, stop_s=0.0):
    """`person` walks across the view, and stands at its centre for `stop_s`."""
    half_s = (0.52 * distance_m + 0.2) / speed_m_per_s
    sway_trajectory = create_sway_trajectory(Pose(distance_m, yaw_deg=yaw_deg), [person])

    def get_layout(time_s):
        walked_s = min(time_s - half_s, 0) + max(time_s - half_s - stop_s, 0)
        return [
            (build_person_figure(person), replace(sway_trajectory(time_s), right_m=speed_m_per_s * walked_s))
        ]

    return Scene.from_layout(2 * half_s + stop_s, get_layout)


def create_side_by_side_scene(left, right, *, seconds, period_s=2.0):
    """Two people lean back and forth, so that each is the nearer one for half of `period_s`."""

    def get_layout(time_s):
        lean_m = 0.04 * math.sin(2 * math.pi * time_s / period_s)
        return [
            (build_person_figure(person), Pose(0.72 + side * lean_m, right_m=side * 0.18, yaw_deg=-side * 8))
            for person, side in ((left, -1), (right, 1))
        ]

    return Scene.from_layout(seconds, get_layout)
