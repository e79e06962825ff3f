"""Time how soon `kiosk run` detects a camera fault, and how soon it grants again.

    python -m tools.recovery

The camera is the real SDK with a software device, and shows a simulated person who is enrolled.
"""

import tempfile
import time
from pathlib import Path

from kiosk.simulator import visit
from tests.support.daemon import RunningDaemon, create_enrolled_site
from tests.support.realsense import SoftwareCamera

OUTAGE_S = 2.0


def main() -> None:
    scene = visit(1)
    with tempfile.TemporaryDirectory() as directory:
        site = create_enrolled_site(Path(directory, "site"))
        camera = SoftwareCamera(directory, [scene[index] for index in range(35, 85)])
        faults = {
            "unplugged": (camera.unplug_device, camera.plug_device),
            "frozen": (camera.freeze_images, camera.clear_fault),
            "colour stalled": (camera.stall_color, camera.clear_fault),
            "capture hung": (camera.suspend_process, None),
            "capture killed": (camera.kill_process, None),
        }
        print(
            "fault           status after  grant after the fault is cleared (or injected, if it needs no fix)"
        )
        with RunningDaemon(site, "camera", camera.env) as daemon:
            daemon.wait_for_event("decision", outcome="granted")
            for name, (inject_fault, clear_fault) in faults.items():
                inject_fault()
                start_s = time.monotonic()
                daemon.wait_for_event("status", state="no_camera")
                detection_s = time.monotonic() - start_s
                if clear_fault:
                    time.sleep(OUTAGE_S)
                    clear_fault()
                    start_s = time.monotonic()
                daemon.wait_for_event("decision", outcome="granted")
                print(f"{name:15} {detection_s:10.1f} s {time.monotonic() - start_s:10.1f} s")


if __name__ == "__main__":
    main()
