"""The access policy as an ordered list of pure checks. The first check that fails supplies the reason."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime

from kiosk.config.policy import PolicyConfig
from kiosk.decisions import Decision, Outcome, Reason
from kiosk.policy.schedules import check_schedule, restrict_to_door
from kiosk.store.fleet import FleetRules
from kiosk.store.person import Person, PersonState


@dataclass(frozen=True, slots=True, kw_only=True)
class AccessContext:
    """Every input of the checks, which read neither the store nor the clock."""

    decision: Decision  # the recognizer's, before policy
    person: Person | None  # the store's record of `decision.person`
    config: PolicyConfig
    now: datetime
    is_clock_trusted: bool
    is_locked_down: bool = False
    is_locked_out: bool = False
    is_list_stale: bool = False
    fleet_rules: FleetRules | None = None  # None outside a fleet
    member_id: str = ""  # this site's key in `fleet_rules.members`


type AccessCheck = Callable[[AccessContext], Reason | None]


def check_lockdown(context: AccessContext) -> Reason | None:
    has_visitor = context.decision.reason is not Reason.NO_FACE or context.decision.outcome is Outcome.GRANTED
    return Reason.LOCKDOWN if context.is_locked_down and has_visitor else None


def check_enrolment(context: AccessContext) -> Reason | None:
    """Reject a decision whose person is not in the store, such as one erased during the visit."""
    needs_person = context.decision.person is not None or context.decision.outcome is Outcome.GRANTED
    return Reason.UNKNOWN if needs_person and context.person is None else None


def check_revocation(context: AccessContext) -> Reason | None:
    is_match = context.decision.reason is Reason.MATCH or context.decision.outcome is Outcome.GRANTED
    return Reason.REVOKED if is_match and context.person and context.person.revoked else None


def check_seen_validity(context: AccessContext) -> Reason | None:
    """In monitor mode, report a person who is outside their validity period."""
    decision, person = context.decision, context.person
    if person is None or (decision.outcome, decision.reason) != (Outcome.SEEN, Reason.MATCH):
        return None
    state = person.get_validity_state(context.now, context.config.timezone)
    return None if state is PersonState.ACTIVE else Reason(state)


def check_lockout(context: AccessContext) -> Reason | None:
    return Reason.LOCKED_OUT if context.is_locked_out else None


def check_site_schedule(context: AccessContext) -> Reason | None:
    return check_schedule(_get_person(context), context.config, context.now, context.is_clock_trusted)


def check_list_staleness(context: AccessContext) -> Reason | None:
    return Reason.LIST_STALE if context.is_list_stale else None


def check_fleet_rules(context: AccessContext) -> Reason | None:
    """Check that this door admits one of the person's groups, and the fleet's schedule for those groups."""
    rules, person = context.fleet_rules, _get_person(context)
    if rules is None:
        return None
    door = rules.members.get(context.member_id)
    if door is None or (admitted_person := restrict_to_door(person, door)) is None:
        return Reason.WRONG_DOOR
    hours = rules.hours.model_copy(update={"timezone": context.config.timezone or rules.hours.timezone})
    return check_schedule(admitted_person, hours, context.now, context.is_clock_trusted)


# In order of precedence. A decision that is not a grant goes through the identity checks only.
IDENTITY_CHECKS: tuple[AccessCheck, ...] = (
    check_lockdown,
    check_enrolment,
    check_revocation,
    check_seen_validity,
)
GRANT_CHECKS: tuple[AccessCheck, ...] = (
    *IDENTITY_CHECKS,
    check_lockout,
    check_site_schedule,
    check_list_staleness,
    check_fleet_rules,
)


def apply_checks(context: AccessContext) -> Decision:
    """Return the decision to act on. A check can deny a grant, but never creates one."""
    decision = context.decision
    for check in GRANT_CHECKS if decision.outcome is Outcome.GRANTED else IDENTITY_CHECKS:
        if reason := check(context):
            outcome = Outcome.SEEN if decision.outcome is Outcome.SEEN else Outcome.DENIED
            person_id = decision.person if context.person else None
            return replace(decision, outcome=outcome, reason=reason, person=person_id)
    return decision


def _get_person(context: AccessContext) -> Person:
    assert context.person is not None, "check_enrolment must precede every check that needs the person"
    return context.person
