"""Helpers for the format tests. They use the `kiosk` command, so that no refactoring has to edit a test."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import sqlcipher3

from tests.support import sites

FIXTURE_DIRECTORY = Path(__file__).parent
TIMEOUT_S = 120

# `kiosk people list --json` at 0.1.0/admin, by person id.
PERSON_DEFAULTS = {"valid_from": None, "valid_until": None, "consent": "", "revoked": False}
EXPECTED_PEOPLE = {
    "gäst-05": PERSON_DEFAULTS
    | {
        "name": "Test Name 05",
        "groups": ["security"],
        "card": 0,
        "valid_from": "2990-01-01",
        "enrolled": "2027-01-07T18:39:06Z",
        "faces": 0,
    },
    "staff-01": PERSON_DEFAULTS
    | {
        "name": "Test Name 01 äöü 测试",
        "groups": ["büro", "security"],
        "card": 1001,
        "valid_from": "2020-02-29",
        "valid_until": "2999-12-31",
        "consent": "Form 7, signed 2020-02-28 ✓",
        "enrolled": "2027-01-07T18:38:45Z",
        "faces": 1,
    },
    "staff-02": PERSON_DEFAULTS
    | {
        "name": "Test Name 02",
        "groups": ["security"],
        "card": 9_223_372_036_854_775_807,
        "enrolled": "2027-01-07T18:39:06Z",
        "faces": 1,
    },
    "staff-03": PERSON_DEFAULTS
    | {
        "name": "Test Name 03",
        "groups": ["büro"],
        "card": 1003,
        "valid_until": "2021-06-30",
        "revoked": True,
        "enrolled": "2027-01-07T18:39:06Z",
        "faces": 0,
    },
}


# The people at 0.2.0/admin, by id.
PERSON_DEFAULTS_0_2_0 = PERSON_DEFAULTS | {
    "name": "",
    "groups": ["security"],
    "card": None,
    "enrolled": "2027-01-07T20:27:41Z",
    "visitor": False,
    "single_entry": False,
    "consent_withdrawn": False,
    "faces": 0,
}
VISITOR_DEFAULTS_0_2_0 = PERSON_DEFAULTS_0_2_0 | {
    "valid_until": "2999-01-01T12:00:00+01:00",
    "enrolled": "2027-01-07T20:27:41Z",
    "visitor": True,
}
EXPECTED_PEOPLE_0_2_0 = {
    "gäst-06": VISITOR_DEFAULTS_0_2_0 | {"valid_from": "2026-03-02T08:00:00-05:00", "revoked": True},
    "gäst-07": VISITOR_DEFAULTS_0_2_0 | {"valid_from": "2026-03-02T08:00:00+01:00", "single_entry": True},
    "staff-01": PERSON_DEFAULTS_0_2_0
    | {"name": "Test Name 01 äöü", "card": 1011, "valid_until": "2999-12-31", "consent": "yes", "faces": 1},
    "staff-02": PERSON_DEFAULTS_0_2_0
    | {
        "name": "Test Name 02",
        "valid_from": "2020-02-29T09:30:00+01:00",
        "valid_until": "2998-06-30T12:15:00+02:00",
        "consent": "yes",
    },
    "staff-03": PERSON_DEFAULTS_0_2_0
    | {"name": "Test Name 03", "card": 1003, "revoked": True, "consent_withdrawn": True},
}


def copy_fixtures(name, parent_directory):
    """Copy the fixture directory `name`, and restore the owner-only file mode that git does not keep."""
    directory = shutil.copytree(FIXTURE_DIRECTORY / name, parent_directory / name)
    for path in directory.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    return directory


def build_command(*arguments):
    return [sys.executable, "-m", "kiosk", *map(str, arguments)]


def run_kiosk(*arguments, exit_codes=(0,)):
    result = subprocess.run(build_command(*arguments), capture_output=True, text=True, timeout=TIMEOUT_S)
    assert result.returncode in exit_codes, result.stderr
    return result


def run_json(site, *arguments, exit_codes=(0,)):
    """Run a command with `--json` for the directory `site`, and return its records."""
    return parse_json_lines(run_kiosk(*arguments, "--json", "--config", site, exit_codes=exit_codes).stdout)


def run_json_in_process(site, *arguments, exit_codes=(0,)):
    """Like `run_json`, without the interpreter's start-up time."""
    result = sites.run_kiosk(*arguments, "--json", "--config", site)
    assert result.exit_code in exit_codes, result.stderr
    return result.records


@contextmanager
def start_process(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def create_site(directory):
    run_kiosk("init", directory, "--offline")
    return directory


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def select_fields(records, *names):
    """Return one tuple per record. Fields that a later release adds are thereby ignored."""
    return [tuple(record[name] for name in names) for record in records]


def list_people(site, names=tuple(EXPECTED_PEOPLE["staff-01"])):
    """Return the fields `names` of each person, by id."""
    records = run_json_in_process(site, "people", "list")
    return {record["person"]: {name: record[name] for name in names} for record in records}


def execute_sql(site, sql, *parameters):
    """Run `sql` on the store in `site` without kiosk, and so without a migration."""
    key = (site / "store.key").read_text().split()[0]
    with closing(sqlcipher3.connect(str(site / "store.db"), isolation_level=None)) as connection:
        connection.execute(f"PRAGMA key = \"x'{key}'\"")
        return connection.execute(sql, parameters).fetchall()


def count_rows_by_table(site):
    tables = execute_sql(site, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name: execute_sql(site, f"SELECT count(*) FROM {name}")[0][0] for (name,) in tables}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
