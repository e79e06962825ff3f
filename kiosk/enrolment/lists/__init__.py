"""Staff lists: read one, plan its import, and apply the plan. See docs/people.md."""

from kiosk.enrolment.lists.headers import Field
from kiosk.enrolment.lists.importer import (
    ConfirmationError,
    ImportOptions,
    ImportPlan,
    apply_import,
    apply_row_restrictions,
    plan_import,
)
from kiosk.enrolment.lists.layout import Column, ColumnError
from kiosk.enrolment.lists.reader import ListLayout, ListOptions, StaffList, inspect_list, read_staff_list
from kiosk.enrolment.plan import Action, PersonPlan

__all__ = [
    "Action",
    "Column",
    "ColumnError",
    "ConfirmationError",
    "Field",
    "ImportOptions",
    "ImportPlan",
    "ListLayout",
    "ListOptions",
    "PersonPlan",
    "StaffList",
    "apply_import",
    "apply_row_restrictions",
    "inspect_list",
    "plan_import",
    "read_staff_list",
]
