from datetime import UTC, datetime

import pytest

from kiosk.daemon.dispatcher import EventDispatcher
from kiosk.decisions import Decision, Outcome, Reason
from kiosk.events.schema import Origin
from kiosk.policy import Policy
from kiosk.store import Person, StoreError
from tests.support.sites import Site


@pytest.mark.parametrize(
    ("person_id", "expected"),
    [
        ("active", ("denied", "not_recorded", "active")),
        ("revoked", ("denied", "revoked", "revoked")),
        ("erased", ("denied", "unknown", None)),
    ],
)
def test_a_failed_audit_write_grants_nothing_and_keeps_the_policy_reason(
    tmp_path, monkeypatch, person_id, expected
):
    def raise_store_error(*_):
        raise StoreError("disk full")

    site, events = Site(tmp_path / "site"), []
    with site.open_store() as store, EventDispatcher(site.config, Origin.LIVE) as dispatcher:
        store.people.add(Person("active"))
        store.people.add(Person("revoked", revoked=True))
        monkeypatch.setattr(store.audit, "record_decision", raise_store_error)
        monkeypatch.setattr(dispatcher.publisher, "publish", events.append)
        grant = Decision(Outcome.GRANTED, Reason.MATCH, person_id, 9.0)
        dispatcher.dispatch_result(grant, Policy(site.config, store), datetime.now(UTC))
    assert [(event.outcome, event.reason, event.person) for event in events] == [expected]
    assert dispatcher.store_monitor.get_failure() == "disk full; 1 denied decision(s) will be audited later"
