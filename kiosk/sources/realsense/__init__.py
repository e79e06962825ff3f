"""The RealSense driver. The SDK can hang, so it is loaded only in child processes."""

import sys


def build_capture_command(serial: str | None, width: int, height: int, fps: int) -> list[str]:
    """Return the command with which a `CaptureSupervisor` starts this driver."""
    return [sys.executable, "-P", "-m", __name__, str(width), str(height), str(fps), serial or ""]
