import csv
from datetime import UTC, datetime, timedelta

import pytest

from kiosk.decisions import Decision, Outcome, Reason
from kiosk.policy import Clock, Policy
from kiosk.store import Person, chain
from kiosk.store.audit import Action, AuditQuery
from tests.support.sites import Site

SPOOF_TIME = datetime(2026, 7, 1, 6, 42, 10, tzinfo=UTC)  # 08:42 in Berlin


def record_decision(site, store, now, reason=Reason.MATCH, person="staff-01"):
    decision = Decision(Outcome.GRANTED if reason is Reason.MATCH else Outcome.DENIED, reason, person, 4.2)
    Policy(site.config, store).record_decision(decision, now, event_id="event", origin="live")


@pytest.fixture
def recorded_entries(populated_site, site_store):
    record_decision(populated_site, site_store, SPOOF_TIME - timedelta(hours=1))
    record_decision(populated_site, site_store, SPOOF_TIME, Reason.SPOOF)
    record_decision(populated_site, site_store, SPOOF_TIME + timedelta(minutes=1), Reason.UNKNOWN, None)
    site_store.people.update("staff-02", revoked=True, note="left")


@pytest.mark.usefixtures("recorded_entries")
@pytest.mark.parametrize(
    ("filters", "expected_reasons"),
    [
        (["--at", "2026-07-01 08:42"], ["spoof", "unknown"]),
        (["--at", "2026-07-01 8:42", "--person", "staff-01"], ["spoof"]),
        (["--until", "2026-07-01 08:42"], ["match", "spoof"]),
        (["--since", "2026-07-01T06:42:11Z", "--until", "2026-07-01"], ["unknown"]),
        (["--until", "2026-07-01", "--last", 2], ["spoof", "unknown"]),
        (["--outcome", "granted"], ["match"]),
        (["--reason", "spoof", "--action", "decision"], ["spoof"]),
        (["--since", "1h", "--action", "revoke"], [None]),
    ],
)
def test_filters_select_the_matching_entries(populated_site, filters, expected_reasons):
    assert [
        entry["reason"] for entry in populated_site.run_kiosk("audit", *filters, "--json").records
    ] == expected_reasons


@pytest.mark.usefixtures("recorded_entries")
def test_table_uses_the_site_time_zone(populated_site):
    assert (
        "2026-07-01 08:42:10 CEST  denied  staff-01  spoof"
        in populated_site.run_kiosk("audit", "--reason", "spoof").stdout
    )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--at", "25:00"], "25:00"),
        (["--since", "9" * 30 + "d"], "9" * 20),
        (["--action", "x"], "action"),
        (["--person", "x"], "no person is enrolled as 'x'"),
        (["--json", "verify"], "after `kiosk audit verify`"),
    ],
)
def test_invalid_filter_is_rejected(populated_site, arguments, expected_message):
    assert expected_message in populated_site.run_kiosk("audit", *arguments).error_message


def test_search_reads_each_person_record_once(populated_site, site_store):
    for _ in range(5):
        record_decision(populated_site, site_store, SPOOF_TIME)
    statements = []
    site_store.database._connection.set_trace_callback(statements.append)
    assert {entry.name for entry in site_store.audit.iter_entries()} == {"Name 1", "Name 2"}
    assert sum("people" in statement for statement in statements) == 2


def test_csv_export_escapes_formulas(populated_site, site_store, tmp_path):
    site_store.people.add(Person("@staff", name="=1+1"), note="-é")
    assert populated_site.run_kiosk("audit", "export", tmp_path / "log.csv").exit_code == 0
    with (tmp_path / "log.csv").open(encoding="utf-8-sig", newline="") as stream:
        *_, row = csv.DictReader(stream)
    assert (row["person"], row["name"], row["note"]) == ("'@staff", "'=1+1", "'-é")
    assert populated_site.run_kiosk("audit", "export", "--json").records[-1]["name"] == "=1+1"


@pytest.mark.usefixtures("recorded_entries")
@pytest.mark.parametrize(
    "tampering_sql",
    [
        "UPDATE audit SET outcome = 'granted' WHERE reason = 'spoof'",
        "UPDATE audit SET time_us = time_us + 1 WHERE seq = 5",
        "UPDATE audit SET subject = NULL WHERE seq = 5",
        "UPDATE vault SET data = data || '!' WHERE slot IN (SELECT note_slot FROM audit)",
        "UPDATE audit SET note_slot = NULL",
        "DELETE FROM audit WHERE seq = 1",
        "DELETE FROM audit WHERE seq = 6",
        "DELETE FROM audit WHERE seq > 6",
        "DELETE FROM audit",
        "UPDATE vault SET data = replace(data, 'staff-01', 'staff-09')",
        "DELETE FROM subjects",
    ],
)
def test_verification_detects_tampering(populated_site, site_store, tampering_sql):
    assert populated_site.run_kiosk("audit", "verify").exit_code == 0
    site_store.database.execute(tampering_sql)
    assert populated_site.run_kiosk("audit", "verify").exit_code == 1


@pytest.mark.usefixtures("recorded_entries")
def test_anchor_detects_a_chain_rehashed_with_the_key(populated_site, site_store):
    head = site_store.audit.verify_chain().head
    record_decision(populated_site, site_store, SPOOF_TIME)
    assert populated_site.run_kiosk("audit", "verify", "--anchor", head).exit_code == 0
    site_store.database.execute("UPDATE audit SET outcome = 'granted' WHERE reason = 'spoof'")
    previous_hash = chain.GENESIS_HASH
    for row in site_store.database.execute(f"SELECT {chain.CHAINED_COLUMNS} FROM audit ORDER BY seq"):
        previous_hash = chain.compute_entry_hash(previous_hash, row)
        site_store.database.execute("UPDATE audit SET hash = ? WHERE seq = ?", previous_hash, row[0])
    assert populated_site.run_kiosk("audit", "verify").exit_code == 0
    assert populated_site.run_kiosk("audit", "verify", "--anchor", head).exit_code == 1


def test_pruning_preserves_the_chain_despite_invalid_timestamps(tmp_path):
    site = Site(tmp_path / "site", policy={"clock": "trusted"}, audit={"retention_days": 30})
    now = datetime.now(UTC)
    unset_clock_time, future_time = datetime(1970, 1, 1, tzinfo=UTC), now + timedelta(days=9000)
    retained_times = [unset_clock_time, now - timedelta(days=29)]
    with site.open_store() as store:
        for time in [unset_clock_time, future_time, now - timedelta(days=32), *retained_times]:
            record_decision(site, store, time, Reason.UNKNOWN, None)
        assert site.run_kiosk("audit", "prune", "--json").records == [{"removed": 3}]
        assert [
            entry.time for entry in store.audit.iter_entries(AuditQuery(action=Action.DECISION))
        ] == retained_times
        (prune_entry,) = store.audit.iter_entries(AuditQuery(action=Action.PRUNE))
        assert (prune_entry.details["by"], prune_entry.details["retention_days"]) == (store.audit.actor, 30)
        assert store.audit.verify_chain().error_message is None
        store.database.execute("DELETE FROM audit WHERE seq = 4")
        assert store.audit.verify_chain().error_message == "entry 4 is missing"


def test_log_verifies_after_an_erased_persons_entries_are_pruned(populated_site, site_store):
    site_store.erase_person("staff-01")
    assert site_store.audit.prune_entries(1, datetime.now(UTC) + timedelta(days=3)) == 5
    assert site_store.audit.verify_chain().error_message is None


def test_unsynchronised_clock_prevents_pruning(populated_site, site_store):
    populated_site.update_config(policy={})
    policy = Policy(populated_site.config, site_store)
    policy.clock = Clock(populated_site.config.policy, lambda: False)
    future_time = datetime.now(UTC) + timedelta(days=9000)
    assert policy.prune_audit(future_time) == 0
    policy.clock = Clock(populated_site.config.policy, lambda: True)
    assert policy.prune_audit(future_time) == 4
