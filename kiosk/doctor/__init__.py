"""Diagnostic checks of an installation, with a remedy for each failure."""

from collections.abc import Iterator

from kiosk.config import Config
from kiosk.doctor.camera import check_camera
from kiosk.doctor.findings import Finding
from kiosk.doctor.site import check_site


def run_checks(config: Config, source: str | None = None) -> Iterator[Finding]:
    """Yield the result of each check. The checks modify nothing, and do not affect a running daemon."""
    yield from check_site(config)
    yield from check_camera(config, source)
