"""Measure the nose tip's and the pose's errors on simulated scans: `python -m tools.pose_figures DATA`."""

import sys
from pathlib import Path

import numpy as np

from kiosk.simulator import Sensor
from tests.support import door


def main(data_directory: Path) -> None:
    degradations = {"hair": True, "cap": True, "sensor": Sensor(spikes=0.002, holes=0.02)}
    for name, options in ("bare", {}), ("with hair, a cap, holes and spikes", degradations):
        errors = door.measure_pose_errors(data_directory, range(400, 500), **options)
        median, p90 = np.percentile(errors, [50, 90], axis=0)
        print(f"ICT heads, {name}: nose (mm) and pose (degrees) {median.round(1)}, 90% {p90.round(1)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
