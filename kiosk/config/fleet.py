"""The `fleet` section. Fleet membership is in the store, so editing the configuration cannot remove it."""

from pydantic import Field

from kiosk.config.base import Section


class FleetConfig(Section):
    max_offline_hours: float = Field(default=72, gt=0, le=24 * 365)  # at a door
    audit_mb: int = Field(default=10_000, ge=1, le=1_000_000)  # at the administering site
    list_mb: int = Field(default=20_000, ge=1, le=1_000_000)  # at the administering site
