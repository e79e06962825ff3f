import random
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from kiosk.bridges.health import BridgeHealth, BridgeState, acquire_health_file
from kiosk.config.policy import LockoutConfig
from kiosk.console.people_index import PeopleIndex
from kiosk.decisions import Decision, Reason
from kiosk.simulator import empty, still
from kiosk.store import NewFace, Person
from kiosk.store.audit import AuditQuery
from tests.support.console import add_people, encode_png
from tests.support.sites import Site


def test_people_are_paginated_and_search_ignores_case_and_accents(console_client):
    add_people(console_client, *(Person(f"paged-{index:03}", groups=("Crew",)) for index in range(120)))
    last_page = console_client.send_request("/api/people", q="CREW paged", offset=100).json
    assert (last_page["total"], [record["person"] for record in last_page["people"]][::19]) == (
        120,
        ["paged-100", "paged-119"],
    )
    console_client.site.run_kiosk("people", "set", "paged-007", "--name", "Équipe Süd", "--card", 2**63 - 1)
    (record,) = console_client.send_request("/api/people", q="equipe sud").json["people"]
    assert (record["person"], record["card"]) == ("paged-007", str(2**63 - 1))


def test_the_people_index_reloads_only_the_changed_records(tmp_path):
    people_index = PeopleIndex()
    with Site(tmp_path / "site").open_store() as store:
        for person_id in ("changed", "erased", "unchanged"):
            store.people.add(Person(person_id))
        *_, unchanged_entry = people_index.load_entries(store)
        store.audit.record_decision(Decision(), store.people.get_subject("unchanged"), datetime.now(UTC), {})
        store.people.update("changed", name="New")
        store.faces.add("changed", [NewFace(b"face")])
        store.erase_person("erased")
        changed_entry, last_entry = people_index.load_entries(store)
    assert (changed_entry.person.name, changed_entry.face_count) == ("New", 1)
    assert last_entry is unchanged_entry


@pytest.mark.parametrize("person", ["..", "a/b?c=d&e#f", "<b>직원</b>"])
def test_any_id_can_be_edited_revoked_and_erased(console_client, person):
    add_people(console_client, Person(person, name="Before", consent="on paper"))
    body = {"name": "", "valid_until": "31 March 2031", "revoked": True, "reason": "left"}
    assert console_client.send_request("/api/person", "PATCH", body, id=person).status == 200
    (record,) = console_client.site.run_kiosk("people", "show", "--json", person).records
    assert [record[key] for key in ("name", "valid_until", "revoked", "consent")] == [
        "",
        "2031-03-31",
        True,
        "on paper",
    ]
    entry = console_client.send_request("/api/audit", person=person).json["entries"][0]
    assert (entry["action"], entry["note"], entry["details"]["by"]) == ("revoke", "left", "console:operator")
    assert console_client.send_request("/api/person", "DELETE", id=person).status == 200
    assert console_client.send_request("/api/person", id=person).status == 404
    assert console_client.send_request("/api/people", q=person).json["total"] == 0


def test_invalid_input_is_named_in_the_error_and_changes_nothing(console_client):
    add_people(console_client, Person("unchanged"))
    for body, expected_message in [
        ({"name": "New", "valid_untill": "2031-01-01"}, "valid_untill"),
        ({"name": "New", "valid_until": "01/02/2031"}, "may be"),
        ({"name": "New\0"}, "control character"),
        ({"name": ["New"]}, "name"),
        ("[" * 50_000, "JSON"),
    ]:
        response = console_client.send_request("/api/person", "PATCH", body, id="unchanged")
        assert (response.status, expected_message in response.json["error"]) == (400, True), response
    assert console_client.send_request("/api/person", id="unchanged").json["name"] == ""
    for query, expected_message in [
        ({"since": "soon"}, "soon"),
        ({"before": 2**70}, "before"),
        ({"limit": 0}, "limit"),
        ({"person": "not-enrolled"}, "not-enrolled"),
        ({"reason": "x"}, "reason"),
    ]:
        response = console_client.send_request("/api/audit", **query)
        assert (response.status, expected_message in response.json["error"]) == (400, True), response


def test_the_audit_log_is_paginated_and_its_export_equals_the_commands(console_client, tmp_path):
    add_people(console_client, Person("audited", name="=1+1"))
    with console_client.site.open_store() as store, store.transaction():
        for _ in range(1200):
            denial = Decision(reason=Reason.EXPIRED)
            store.audit.record_decision(denial, store.people.get_subject("audited"), datetime.now(UTC), {})
    first_page = console_client.send_request("/api/audit", reason="expired", since="1h", limit=700).json
    second_page = console_client.send_request(
        "/api/audit", reason="expired", since="1h", limit=700, before=first_page["older"]
    ).json
    sequence_numbers = [entry["seq"] for entry in first_page["entries"] + second_page["entries"]]
    assert sequence_numbers == list(range(sequence_numbers[0], sequence_numbers[0] - 1200, -1))
    assert second_page["older"] is None
    assert (first_page["total"], second_page["total"]) == (1200, 1200)
    for file_format in ("csv", "jsonl"):
        console_client.site.run_kiosk(
            "audit", "export", tmp_path / f"log.{file_format}", "--person", "audited"
        )
        exported = console_client.send_request("/api/audit/export", person="audited", format=file_format).body
        assert exported == (tmp_path / f"log.{file_format}").read_bytes()
        assert len(exported.splitlines()) > 1200


def test_each_photo_gets_a_report_and_never_enrols_under_the_wrong_id(console_client):
    face_png = encode_png(still(11))
    photos = {"../face.png": face_png, "room.png": encode_png(empty()[0]), "notes.mcap": b"no picture"}
    reports = console_client.upload_photos(photos, person="from-photos", name="From photos").json["reports"]
    assert [report["reason"] for report in reports] == [None, "no_face", "unreadable"]
    assert reports[2]["message"].startswith("not a readable")
    assert (
        console_client.upload_photos({"other.png": encode_png(still(12))}, person="from-photos").status == 409
    )
    assert console_client.upload_photos({"a.png": face_png}, person="absent", existing=True).status == 409
    assert (
        console_client.upload_photos({"a.png": face_png}, person="second-id").json["reports"][0]["reason"]
        == "duplicate"
    )
    (record,) = console_client.site.run_kiosk("people", "show", "from-photos", "--json").records
    assert (record["name"], record["faces"]) == ("From photos", 1)
    other_photos, fields = (
        {"b.png": encode_png(still(12))},
        {"person": "from-photos", "existing": True, "name": "Other"},
    )
    assert console_client.upload_photos(other_photos, **fields).json["reports"][0]["reason"] == "other_person"
    assert (
        console_client.upload_photos(other_photos, **fields, allow_different=True).json["reports"][0]["faces"]
        == 1
    )


def test_without_a_daemon_the_door_screen_health_and_metrics_report_it(console_client):
    assert console_client.send_request("/api/door", role="door").json["show"] == "out_of_service"
    with acquire_health_file(console_client.site.config, "relay") as health_file:
        health_file.update(BridgeHealth(bridge="relay", state=BridgeState.NO_DAEMON))
    health = console_client.send_request("/api/health").json
    assert (health["daemon"], health["bridges"][0]["state"]) == (None, "no_daemon")
    assert [
        console_client.get_metric(name) for name in ("kiosk_up", 'kiosk_bridge_ready{bridge="relay"}')
    ] == [0, 0]


def test_search_folds_letters_apostrophes_and_a_cards_leading_zeros(console_client):
    queries_by_name = {
        "Łukasz": "lukasz",
        "Søren": "soren",
        "Đức": "duc",
        "O\u2019Brien": "o'brien",
        "李明": "明",
    }
    people = [
        Person(f"folded-{index}", name, card=7310 + index) for index, name in enumerate(queries_by_name)
    ]
    add_people(console_client, *people)
    for name, query in [*queries_by_name.items(), ("Søren", "0007311")]:
        assert [
            item["name"] for item in console_client.send_request("/api/people", q=query).json["people"]
        ] == [name]


def test_people_are_filtered_by_state_and_group(console_client):
    today = datetime.now(UTC).date()
    details_by_id = {
        "far": {"valid_until": today + timedelta(40)},
        "near": {"valid_until": today + timedelta(5)},
        "past": {"valid_until": today - timedelta(5)},
        "revoked": {"valid_until": today + timedelta(5), "revoked": True},
    }
    add_people(
        console_client, *(Person(key, groups=("filtered",), **value) for key, value in details_by_id.items())
    )
    for state, expected_ids in {
        "active": ["far", "near"],
        "expiring": ["near"],
        "expired": ["past"],
        "revoked": ["revoked"],
        "no_face": list(details_by_id),
    }.items():
        people = console_client.send_request("/api/people", group="Filtered", state=state).json["people"]
        assert [item["person"] for item in people] == expected_ids


def test_a_stale_revision_is_refused_and_an_invalid_field_does_not_block_a_restriction(console_client):
    add_people(console_client, Person("revised"))
    revision = console_client.send_request("/api/person", id="revised").json["revision"]
    response = console_client.send_request(
        "/api/person", "PATCH", {"valid_until": "2020-01-01", "card": "x"}, id="revised"
    )
    assert (response.status, response.json["current"]["state"]) == (400, "expired")
    response = console_client.send_request(
        "/api/person", "PATCH", {"valid_until": "", "revision": revision}, id="revised"
    )
    assert (response.status, response.json["current"]["valid_until"]) == (409, "2020-01-01")


def test_a_replay_lockout_is_listed_in_site_time_and_lifted_once(console_client):
    add_people(console_client, Person("locked"))
    with console_client.site.open_store() as store:
        store.lockouts.record_failure("locked", datetime.now(UTC), LockoutConfig(spoofs=1), is_replay=True)
    (lockout,) = console_client.send_request("/api/health").json["lockouts"]
    assert (lockout["origin"], lockout["site_until"][-3:]) == ("replay", "JST")
    assert lockout["site_until"] in console_client.site.run_kiosk("lockout", "list").stdout
    for _ in range(2):
        assert console_client.send_request("/api/lockout", "DELETE", {"person": "locked"}).status == 200
    assert console_client.send_request("/api/audit", person="locked", action="lift").json["total"] == 1


def test_an_unlock_without_a_daemon_fails_and_sign_in_never_redirects_to_another_site(console_client):
    response = console_client.send_request("/api/door/unlock", "POST")
    assert (response.status, "not running" in response.json["error"]) == (503, True)
    body, headers = (
        f"token={console_client.tokens['operator']}",
        {"Content-Type": "application/x-www-form-urlencoded"},
    )
    response = console_client.send_request("/sign-in", "POST", body, None, headers, next="//other.test/")
    assert response.headers["Location"] == "/"


def test_time_filters_are_exact_when_the_clock_steps_back(tmp_path, monkeypatch):
    start, generator = datetime(2027, 1, 1, tzinfo=UTC), random.Random(1)
    monkeypatch.setattr("kiosk.store.audit._MAX_RANGE_SCAN", 10)
    times = [None, *(start + timedelta(minutes=minute) for minute in range(-5, 70, 9))]
    with Site(tmp_path / "site").open_store() as store, store.transaction():
        for minute in generator.sample(range(60), 60):
            decision = Decision(reason=generator.choice([Reason.SPOOF, Reason.UNKNOWN]))
            store.audit.record_decision(decision, None, start + timedelta(minutes=minute), {})
        entries = list(store.audit.iter_entries())
        for since, until, reason in product(times, times, (None, Reason.SPOOF)):
            query = AuditQuery(since=since, until=until, reason=reason)
            expected_entries, query = list(filter(query.matches, entries)), store.audit.add_seq_range(query)
            assert list(store.audit.iter_entries(query)) == expected_entries
            assert store.audit.count_entries(query, 20) == min(len(expected_entries), 20)
