"""Describes what a person's plan does: its action, and a report for each row, photo or recording."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo
from typing import Any

from kiosk.enrolment.faces import FaceSelection
from kiosk.enrolment.plan import Action, EnrolmentReport, EnrolmentResult, PersonRequest, RequestItem
from kiosk.store import ChangeResult, Person, PersonState

GONE_STATES = (PersonState.REVOKED, PersonState.EXPIRED)
_MERGED_FIELDS = ("valid_from", "valid_until", "groups")


def select_action(
    original: Person | None,
    result: ChangeResult,
    items: Sequence[RequestItem],
    selection: FaceSelection,
    had_face: bool,
    now: datetime,
    zone: tzinfo | None,
) -> Action:
    if all(item.refusal for item in items):
        return Action.SKIP if items[0].refusal and items[0].refusal.reason == "left" else Action.REFUSE
    if selection.faces and (not had_face or selection.is_new_holder):
        return Action.JOIN
    if result.changes or not had_face:
        is_gone = result.person.get_state(now, zone) in GONE_STATES
        if (
            original
            and is_gone
            and (is_revocation(result) or original.get_state(now, zone) not in GONE_STATES)
        ):
            return Action.LEAVE
        if not had_face and not (original and is_gone):
            return Action.WAIT
    return Action.CHANGE if result.changes or selection.faces else Action.KEEP


def create_reports(
    request: PersonRequest,
    action: Action,
    result: ChangeResult,
    selection: FaceSelection,
    details: Mapping[str, Any],
) -> tuple[EnrolmentReport, ...]:
    """The changes and warnings go to the first item with a face, or else to the first accepted one."""
    face_counts = [outcome if isinstance(outcome, int) else 0 for outcome in selection.outcomes]
    main_index = max(
        range(len(face_counts)), key=lambda i: (face_counts[i] > 0, not request.items[i].refusal)
    )
    reports = []
    for index, (item, face_count) in enumerate(zip(request.items, face_counts, strict=True)):
        is_main = index == main_index
        messages = [str(item.refusal)] if item.refusal else []
        if is_main and action is not Action.SKIP:
            messages += _list_warnings(request, result, selection, details)
        if item.refusal:
            item_result = EnrolmentResult.SKIPPED if action is Action.SKIP else EnrolmentResult.REFUSED
        elif is_main:
            item_result = _select_main_result(action, result, selection)
        else:
            item_result = EnrolmentResult.UPDATED if face_count else EnrolmentResult.UNCHANGED
        reason = item.refusal.reason if item.refusal and action is not Action.SKIP else None
        changes = result.changes if is_main else ()
        message = "; ".join(messages) or None
        reports.append(
            EnrolmentReport(
                request.person, item.source, item_result, face_count, reason, message, item.line, changes
            )
        )
    return tuple(reports)


def is_revocation(result: ChangeResult) -> bool:
    return any(change.field == "revoked" and change.new for change in result.changes)


def _select_main_result(action: Action, result: ChangeResult, selection: FaceSelection) -> EnrolmentResult:
    if is_revocation(result):
        return EnrolmentResult.REVOKED
    if action is Action.JOIN and not selection.is_new_holder:
        return EnrolmentResult.ENROLLED
    if action is Action.WAIT:
        return EnrolmentResult.WAITING
    return EnrolmentResult.UNCHANGED if action is Action.KEEP else EnrolmentResult.UPDATED


def _list_warnings(
    request: PersonRequest, result: ChangeResult, selection: FaceSelection, details: Mapping[str, Any]
) -> list[str]:
    warnings = [*request.warnings, *dict.fromkeys(result.withheld.values())]
    for name in _MERGED_FIELDS if len(request.items) > 1 else ():
        if len({item.details[name] for item in request.items if name in item.details}) > 1:
            warnings.append(f"{name}: the rows disagree, and the narrower holds")
    if selection.is_new_holder:
        warnings.append(
            "the new face is unlike the one that it replaces, so it inherits no name, group, card or consent"
            " (for one person, --allow-different keeps them)"
        )
    if details.get("consent_withdrawn") and result.person.consent_withdrawn:
        erase_command = f"kiosk people erase {shlex.quote(request.person)}"
        warnings.append(f"has no consent and is revoked; to delete the data, run `{erase_command}`")
    elif result.person.revoked and not details.get("revoked"):
        warnings.append("is revoked, and stays so; see `kiosk people restore`")
    return warnings
