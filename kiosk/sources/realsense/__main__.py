"""The capture process: `python -m kiosk.sources.realsense WIDTH HEIGHT FPS SERIAL SLOT_FD SOCKET_FD`."""

import sys

from kiosk.sources.capture.worker import Timeouts, run_capture_process
from kiosk.sources.realsense.stream import RealSenseStream

if __name__ == "__main__":
    width, height, fps = map(int, sys.argv[1:4])
    run_capture_process(lambda: RealSenseStream(sys.argv[4] or None, (width, height, fps)), Timeouts())
