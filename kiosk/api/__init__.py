"""The Python API for a whole site, which the commands also call. See docs/python.md."""

from kiosk.api.people import ChangeError, EnrolmentError, PersonDetails
from kiosk.api.site import Site

__all__ = ["ChangeError", "EnrolmentError", "PersonDetails", "Site"]
