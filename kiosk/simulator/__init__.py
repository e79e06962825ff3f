"""Simulated people, prints and a depth camera, for demos and for testing without hardware."""

from kiosk.simulator.attacks import Attack, print_attack
from kiosk.simulator.render import Light, Pose
from kiosk.simulator.scene import FPS, Scene
from kiosk.simulator.scenes import crowd, empty, enrolment, print_visit, queue, still, swap, visit
from kiosk.simulator.script import parse_scene
from kiosk.simulator.sensor import D435_CAMERA, Sensor

__all__ = [
    "D435_CAMERA",
    "FPS",
    "Attack",
    "Light",
    "Pose",
    "Scene",
    "Sensor",
    "crowd",
    "empty",
    "enrolment",
    "parse_scene",
    "print_attack",
    "print_visit",
    "queue",
    "still",
    "swap",
    "visit",
]
