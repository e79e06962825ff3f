"""The `daemon` section: the frame source, the control socket and health limits."""

from pathlib import Path

from pydantic import Field

from kiosk.config.base import Section, SitePath


class DaemonConfig(Section):
    source: str = Field(
        "camera", repr=False, description="A camera, a stream's URL or a recording; --source overrides it"
    )
    control_socket: SitePath = Field(Path("control.sock"), description="Owner-only: status and live frames")
    stall_s: float = Field(1.0, ge=0.1, le=10, description="The frame timeout that ends open visits")
    min_free_mb: int = Field(50, ge=1, description="The status warns below this free disk space")
