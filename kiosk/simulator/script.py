"""Scenes written as one line of text, for `--source sim:...`."""

import re

from kiosk.errors import KioskError
from kiosk.simulator import scenes
from kiosk.simulator.attacks import Attack
from kiosk.simulator.scene import Scene

MAX_STEPS = 10_000
STEP_PATTERN = re.compile(r"([a-z]+):([0-9]{1,9}(?:\.[0-9]{1,9}|(?:\+[0-9]{1,9})*))")
USAGE = (
    "visit:N, enroll:N, print:N, tilted:N, curved:N, ball:N, folded:N, crumpled:N, wrapped:N, "
    "queue:N+N, swap:N+N, crowd:N+N+... or empty:SECONDS"
)


def parse_scene(text: str) -> Scene:
    """Parse steps such as `visit:3,print:3,visit:9`: person 3, a print of person 3, then person 9."""
    steps = text.split(",")
    if len(steps) > MAX_STEPS:
        raise KioskError(f"a simulated scene has at most {MAX_STEPS} steps, not {len(steps)}")
    return Scene(tuple(segment for step in steps for segment in _parse_step(step).segments))


def _parse_step(text: str) -> Scene:
    parsed = STEP_PATTERN.fullmatch(re.sub(r"\s*([:+])\s*", r"\1", " ".join(text.lower().split())))
    name, value = parsed.groups() if parsed else ("", "")
    if name == "empty" and "+" not in value:
        return scenes.empty(float(value))
    match name, [int(number) for number in value.split("+") if number.isdigit()]:
        case "visit", [person]:
            return scenes.visit(person)
        case "enroll" | "enrol", [person]:
            return scenes.enrolment(person)
        case "print", [victim]:
            return scenes.print_visit(victim)
        case _, [victim] if name in list(Attack):
            return scenes.print_visit(victim, name)
        case "queue", [front, behind]:
            return scenes.queue(front, behind)
        case "swap", [first, second]:
            return scenes.swap(first, second)
        case "crowd", people if people:
            return scenes.crowd(people)
    raise KioskError(f"{text[:40]!r} is not a valid step of a simulated scene; expected {USAGE}")
