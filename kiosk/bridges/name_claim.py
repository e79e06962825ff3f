"""Detects two terminals with one name on one broker, and selects the one that may publish."""

import secrets
import time

from pydantic import BaseModel, Field

RESPONSE_WINDOW_S = 0.5


class Claim(BaseModel):
    """What a bridge publishes on its claim topic when it connects, periodically, and in reply to a claim."""

    is_active: bool = False
    started_s: float = Field(default_factory=time.time, allow_inf_nan=False)
    instance: str = Field(default_factory=lambda: secrets.token_hex(4))

    def has_priority_over(self, other: Claim) -> bool:
        """A bridge that already publishes has priority, and then the one that started first."""
        return (other.is_active, self.started_s, self.instance) < (
            self.is_active,
            other.started_s,
            other.instance,
        )
