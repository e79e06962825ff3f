"""The site's access policy: revocation, validity dates, schedules and lockouts."""

from kiosk.policy.clock import Clock
from kiosk.policy.policy import Policy

__all__ = ["Clock", "Policy"]
