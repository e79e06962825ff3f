"""The migration of every older store and backup keeps every row."""

import pytest

from tests.formats.support import count_rows_by_table, execute_sql, run_json_in_process

STAFF_02_GRANT_S = 1772438400.25  # 2026-03-02T08:00:00.250Z


def read_rows(site, columns_by_table):
    return {
        table: set(execute_sql(site, f"SELECT {columns} FROM {table}"))
        for table, columns in columns_by_table.items()
    }


@pytest.mark.parametrize(
    ("release", "database_path", "key_path", "key_index", "expected_sightings"),
    [
        ("v1", "store.db", "store.key", 0, []),
        ("v1", "site.backup", "store.key", 0, []),
        ("0.1.0", "admin/store.db", "admin/store.key", 0, [("staff-02", 0, STAFF_02_GRANT_S)]),
        (
            "0.1.0",
            "site.backup",
            "admin/store.key",
            1,
            [("staff-02", 0, STAFF_02_GRANT_S), ("staff-04", 0, STAFF_02_GRANT_S + 180)],
        ),
        (
            "0.1.0",
            "door/store.db",
            "door/store.key",
            0,
            [("staff-02", 0, STAFF_02_GRANT_S + 240), ("staff-03", 0, STAFF_02_GRANT_S + 300)],
        ),
    ],
)
def test_migration_keeps_every_row_and_derives_sightings_from_the_audit_log(
    release_directory, tmp_path, database_path, key_path, key_index, expected_sightings
):
    site = tmp_path / "site"
    site.mkdir()
    (site / "kiosk.yaml").write_text("version: 1\n")
    (release_directory / database_path).rename(site / "store.db")
    (site / "store.key").touch(mode=0o600)
    (site / "store.key").write_text((release_directory / key_path).read_text().split()[key_index])
    sql = "SELECT group_concat(name) FROM pragma_table_info(?)"
    columns_by_table = {table: execute_sql(site, sql, table)[0][0] for table in count_rows_by_table(site)}
    expected_rows = read_rows(site, columns_by_table)
    assert expected_rows["subjects"]
    if database_path == "door/store.db":
        expected_rows["fleet"].remove(("position", "14"))  # so that the door reads the list again

    run_json_in_process(site, "people", "list")

    assert execute_sql(site, "PRAGMA user_version")[0][0] >= 3
    assert read_rows(site, columns_by_table) == expected_rows
    sql = "SELECT id, replay, time_s FROM sightings JOIN people USING (subject) ORDER BY id"
    assert execute_sql(site, sql) == expected_sightings
