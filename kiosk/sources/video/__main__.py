"""The capture process: `python -m kiosk.sources.video WIDTH HEIGHT FPS SLOT_FD SOCKET_FD`.

Standard input has the device's path or the stream's URL.
"""

import sys

from kiosk.sources.capture.worker import run_capture_process
from kiosk.sources.video.stream import STREAM_TIMEOUTS, VideoStream

if __name__ == "__main__":
    width, height, fps = map(int, sys.argv[1:4])
    address = sys.stdin.buffer.read().decode()
    run_capture_process(lambda: VideoStream(address, (width, height, fps)), STREAM_TIMEOUTS)
