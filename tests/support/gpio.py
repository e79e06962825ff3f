"""`python -m tests.support.gpio ...` runs `kiosk ...` with a fake GPIO chip: a file that logs each level.

As on some real chips, the line keeps its level when it is released or its owner is killed.
"""

import os
import time
from typing import NamedTuple

import gpiod
from gpiod.line import Direction, Value


class Edge(NamedTuple):
    time_s: float
    pid: int
    level: int


class FakeLineRequest:
    def __init__(self, path, config, consumer):
        ((self._offset, settings),) = config.items()
        assert settings.direction is Direction.OUTPUT
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._is_active_low = settings.active_low
        self.set_value(self._offset, settings.output_value)

    def set_value(self, line, value):
        assert line == self._offset
        is_high = (value is Value.ACTIVE) != self._is_active_low
        os.write(self._descriptor, f"{time.monotonic()} {os.getpid()} {int(is_high)}\n".encode())

    def release(self):
        os.close(self._descriptor)


def read_edges(chip_file):
    """Return an Edge for the initial level and for each change."""
    edges = []
    for line in chip_file.read_text().splitlines():
        time_s, pid, level = line.split()
        if not edges or edges[-1].level != int(level):
            edges.append(Edge(float(time_s), int(pid), int(level)))
    return edges


if __name__ == "__main__":
    from kiosk.cli import main

    gpiod.request_lines = FakeLineRequest
    main()
