"""Face recognition for doors from an RGB-D camera."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kiosk.runtime.code_cache import ensure_code_cache

if TYPE_CHECKING:
    from kiosk.api import Site
    from kiosk.decisions import Decision, Outcome, Reason
    from kiosk.errors import KioskError
    from kiosk.events.subscriber import Subscriber
    from kiosk.frames import Frame, Intrinsics
    from kiosk.recognizer import Recognizer
    from kiosk.store import Person

__all__ = [
    "Decision",
    "Frame",
    "Intrinsics",
    "KioskError",
    "Outcome",
    "Person",
    "Reason",
    "Recognizer",
    "Site",
    "Subscriber",
]

ensure_code_cache()

# Imported on first use, so that a subscriber or `kiosk --help` never loads a vision library.
_EXPORT_MODULES = {
    "Decision": "decisions",
    "Frame": "frames",
    "Intrinsics": "frames",
    "KioskError": "errors",
    "Outcome": "decisions",
    "Person": "store",
    "Reason": "decisions",
    "Recognizer": "recognizer",
    "Site": "api",
    "Subscriber": "events.subscriber",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'kiosk' has no attribute {name!r}")
    return getattr(import_module(f"kiosk.{_EXPORT_MODULES[name]}"), name)
