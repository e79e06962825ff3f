"""Seeded random sequences of operations on a real site, compared with a model of who may enter."""

import random
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from itertools import count, product

import pytest

from kiosk.decisions import Decision, Outcome, Reason
from kiosk.enrolment.lists import ImportOptions, ListOptions, apply_import, plan_import, read_staff_list
from kiosk.policy import Policy
from kiosk.store import Effect, Person, Store
from kiosk.store.audit import AuditQuery
from kiosk.store.backup import create_backup, restore_backup
from tests.support.sites import Site

PERSON_IDS = ("a", "b", "c", "d")
HOUR_BY_GROUP = {"early": 7, "late": 19}
GROUP_SETS = [frozenset({"early"}), frozenset({"late"}), frozenset(HOUR_BY_GROUP)]
NO_END = date.max
END_DATES = (date(2080, 1, 1), date(2082, 1, 1))
PROBE_TIMES = [datetime(year, 6, 1, hour, tzinfo=UTC) for year in (2079, 2081, 2083) for hour in (7, 19)]
POLICY = {
    "timezone": "UTC",
    "clock": "trusted",
    "schedules": {group: f"mon-sun {hour}:00-{hour}:30" for group, hour in HOUR_BY_GROUP.items()},
}
STEP_COUNT = 50


@dataclass(frozen=True)
class Access:
    groups: frozenset[str]
    end: date = NO_END
    revoked: bool = False
    manual: frozenset[str] = frozenset()  # "end", and the groups that an operator removed

    def intersect(self, other):
        end, revoked = min(self.end, other.end), self.revoked or other.revoked
        return Access(self.groups & other.groups, end, revoked, self.manual | other.manual)

    def apply_row(self, row):
        requested = Access(row.groups - self.manual, row.end or self.end, row.status == "terminated")
        limit = replace(self, groups=row.groups, end=self.end if "end" in self.manual else NO_END)
        return requested.intersect(self if row.is_invalid else limit)

    def is_admitted(self, now):
        is_open = any(HOUR_BY_GROUP[group] == now.hour for group in self.groups)
        return is_open and not self.revoked and now.date() <= self.end


@dataclass(frozen=True)
class Row:
    groups: frozenset[str]
    end: date | None
    status: str
    is_invalid: bool


@dataclass
class Model:
    """An enrolment is one (id, serial number). Its access outlasts the loss of the database."""

    access: dict[tuple[str, int], Access] = field(default_factory=dict)  # in the order of the last change
    enrolments: dict[str, tuple[str, int]] = field(default_factory=dict)  # those in the database, by id
    erased_ids: set[str] = field(default_factory=set)
    serial_numbers: count = field(default_factory=count)

    def get_access(self, person_id):
        return self.access[self.enrolments[person_id]]

    def set_access(self, person_id, access):
        enrolment = self.enrolments.setdefault(person_id, (person_id, next(self.serial_numbers)))
        self.access.pop(enrolment, None)
        self.access[enrolment] = access

    def import_rows(self, rows, is_sync):
        for person_id in PERSON_IDS:
            row = rows.get(person_id)
            if person_id in self.enrolments:
                access = self.get_access(person_id)
                self.set_access(
                    person_id,
                    access.apply_row(row) if row else replace(access, revoked=access.revoked or is_sync),
                )
            elif (
                is_sync
                and row
                and not (row.is_invalid or row.status == "terminated" or person_id in self.erased_ids)
            ):
                lost = [access for (lost_id, _), access in self.access.items() if lost_id == person_id]
                self.set_access(person_id, [Access(frozenset()), *lost][-1].apply_row(row))

    def erase_person(self, person_id):
        del self.enrolments[person_id]
        self.access = {key: access for key, access in self.access.items() if key[0] != person_id}
        self.erased_ids.add(person_id)

    def restore_backup(self, saved):
        for enrolment, saved_access in saved.items():
            if enrolment in self.access:
                self.enrolments.setdefault(enrolment[0], enrolment)
                merged = saved_access.intersect(self.access[enrolment]).intersect(
                    self.get_access(enrolment[0])
                )
                self.set_access(enrolment[0], merged)


class Scenario:
    """Applies each operation to the site and to the model."""

    def __init__(self, directory, seed):
        self.directory, self.random = directory, random.Random(seed)
        self.config, self.model = Site(directory / "site", policy=POLICY).config, Model()
        self.store = Store.open(self.config)
        self.lists, self.backups = [], []

    def import_list(self, is_sync=False):
        """Import a new list, or an earlier one again."""
        choose = self.random.choice
        self.lists.append(
            {
                person_id: Row(
                    choose(GROUP_SETS),
                    choose([None, *END_DATES]),
                    choose(["", "active", "active", "terminated"]),
                    self.random.random() < 0.25,
                )
                for person_id in self.random.sample(PERSON_IDS, choose([3, 4]))
            }
        )
        rows, list_file = choose(self.lists[-3:]), self.directory / "staff.csv"
        lines = (
            f"{person_id},{';'.join(row.groups)},{row.end or ''},{row.status},{'x1y' * row.is_invalid}\n"
            for person_id, row in rows.items()
        )
        list_file.write_text("person,groups,last day,status,card\n" + "".join(lines))
        staff_list = read_staff_list(list_file, self.config, ListOptions())
        plan = plan_import(self.store, self.config, staff_list, ImportOptions(sync=is_sync))
        list(apply_import(self.store, plan, is_confirmed=True))
        self.model.import_rows(rows, is_sync)

    def sync_list(self):
        self.import_list(is_sync=True)

    def edit_person(self):
        """Enrol someone deliberately or, if they are enrolled, set, revoke, reinstate or erase them."""
        person_id, people = self.random.choice(PERSON_IDS), self.store.people
        groups, end = self.random.choice(GROUP_SETS), self.random.choice([None, *END_DATES])
        if person_id not in self.model.enrolments:
            people.add(Person(person_id, groups=tuple(groups)))
            self.model.set_access(person_id, Access(groups))
            return
        access = self.model.get_access(person_id)
        match self.random.choice(
            ["groups", "groups", "end", "end", "revoke", "reinstate", "reinstate", "erase"]
        ):
            case "groups":
                people.update(person_id, groups=tuple(groups))
                access = replace(access, groups=groups, manual=(access.manual | access.groups) - groups)
            case "end":
                people.update(person_id, valid_until=end)
                access = replace(
                    access,
                    end=end or NO_END,
                    manual=access.manual | {"end"} if end else access.manual - {"end"},
                )
            case "revoke":
                people.update(person_id, revoked=True)
                access = replace(access, revoked=True)
            case "reinstate":
                people.update(person_id, revoked=False)
                access = replace(access, revoked=False)
            case _:
                self.store.erase_person(person_id)
                self.model.erase_person(person_id)
                return
        self.model.set_access(person_id, access)

    def create_backup(self):
        backup_file = self.directory / f"{len(self.backups)}.backup"
        create_backup(self.store, backup_file, self.config.policy)
        self.backups.append(
            (backup_file, {key: self.model.access[key] for key in self.model.enrolments.values()})
        )

    def restore_backup(self):
        backup_file, saved = self.random.choice(self.backups)
        assert restore_backup(self.config, backup_file).warnings == []
        self.model.restore_backup(saved)

    def lose_database(self):
        self.store.close()
        self.config.store.path.unlink()
        Store.create(self.config)
        self.store = Store.open(self.config)
        self.model.enrolments.clear()
        if self.random.random() < 0.6:
            self.restore_backup()

    def list_admissions(self):
        policy = Policy(self.config, self.store)
        return {
            (person_id, now)
            for person_id, now in product(PERSON_IDS, PROBE_TIMES)
            if policy.evaluate_decision(Decision(Outcome.GRANTED, Reason.MATCH, person_id), now).outcome
            is Outcome.GRANTED
        }

    def list_audited_widenings(self, after_seq):
        entries = self.store.audit.iter_entries(AuditQuery(after_seq=after_seq))
        return {
            entry.person
            for entry in entries
            if any(change.effect is Effect.WIDENS for change in entry.changes)
        }


@pytest.mark.parametrize("seed", range(4))
def test_site_admits_exactly_whom_the_model_does_and_audits_every_widening(tmp_path, seed):
    scenario, admissions = Scenario(tmp_path, seed), set()
    weights = {
        "import_list": 3,
        "sync_list": 3,
        "edit_person": 8,
        "create_backup": 2,
        "restore_backup": 2,
        "lose_database": 1,
    }
    steps = [
        "sync_list",
        "create_backup",
        *scenario.random.choices([*weights], [*weights.values()], k=STEP_COUNT),
    ]
    try:
        for index, step in enumerate(steps):
            last_seq, was_unused = scenario.store.audit.get_last_seq(), not scenario.model.enrolments
            getattr(scenario, step)()
            previous_admissions, admissions = admissions, scenario.list_admissions()
            expected_admissions = {
                (person_id, now)
                for person_id, now in product(scenario.model.enrolments, PROBE_TIMES)
                if scenario.model.get_access(person_id).is_admitted(now)
            }
            assert admissions == expected_admissions, steps[: index + 1]
            is_renumbered = was_unused or step == "lose_database"  # a new store imports the backup's log
            widened_ids = {person_id for person_id, _ in admissions - previous_admissions}
            assert widened_ids <= scenario.list_audited_widenings(0 if is_renumbered else last_seq)
        assert scenario.store.audit.verify_chain().error_message is None
    finally:
        scenario.store.close()
