"""The commands and processes that an operator runs, with their default intervals."""

from contextlib import ExitStack

import pytest

from tests.support.daemon import RunningDaemon
from tests.support.nats import SYNC_TIMEOUT_S, FleetSite, Server, find_free_address, start_fleet_process
from tests.support.waiting import wait_until

pytestmark = pytest.mark.fleet

# The target is 2 s, which tools/benchmark_fleet.py measures. This timeout tolerates a loaded machine, and
# shows only that replication does not wait for a door's next report.
REPLICATION_TIMEOUT_S = 8


def test_three_doors_replicate_one_list_and_a_disconnected_door_stops_granting(tmp_path):
    with ExitStack() as cleanup:
        admin, *doors = sites = [FleetSite(tmp_path / name) for name in ("admin", "a", "b", "c")]
        output_directory = tmp_path / "files"
        options = ["--server", find_free_address(), "--door", "a", "--door", "b"]
        assert admin.run_kiosk("fleet", "init", output_directory, *options).exit_code == 0
        assert admin.run_kiosk("fleet", "add-door", output_directory, "c").exit_code == 0
        for door in doors:
            credential_file = output_directory / "doors" / f"{door.directory.name}.json"
            assert door.run_kiosk("fleet", "join", credential_file).exit_code == 0
        assert admin.run_kiosk("fleet", "status").exit_code == 1
        server = Server(output_directory / "server-1")
        cleanup.callback(server.kill)
        server.start()
        processes = [start_fleet_process(site, cleanup) for site in sites]
        for site in sites:
            cleanup.callback(site.close)
        expected_problems = ["daemon: not running", None, "daemon: not running", "daemon: not running"]
        wait_until(
            lambda: (
                [row["problem"] for row in admin.run_kiosk("fleet", "status", "--json").records]
                == expected_problems
            ),
            SYNC_TIMEOUT_S,
        )
        assert "already running" in admin.run_kiosk("fleet", "run").error_message

        for command, expected_reason in [
            (("enroll", "staff-01", "sim:enroll:1"), "match"),
            (("people", "revoke", "staff-01"), "revoked"),
            (("people", "restore", "staff-01"), "match"),
        ]:
            assert admin.run_kiosk(*command).exit_code == 0
            wait_until(
                lambda reason=expected_reason: all(door.get_reason("staff-01") == reason for door in doors),
                REPLICATION_TIMEOUT_S,
            )

        with RunningDaemon(doors[0], "sim:visit:1") as daemon:
            daemon.wait_for_event("decision", outcome="granted", person="staff-01")
        (row,) = wait_until(
            lambda: admin.run_kiosk("audit", "--fleet", "--json", "--outcome", "granted").records
        )
        assert (row["person"], row["details"]["door"]) == ("staff-01", "a")

        processes[1].kill()
        doors[0].update_config(fleet={"max_offline_hours": 0.1 / 3600})
        with RunningDaemon(doors[0], "sim:visit:1") as daemon:
            assert "not been confirmed" in daemon.wait_for_event("status", state="list_stale").detail
            daemon.wait_for_event("decision", outcome="denied", reason="list_stale", person="staff-01")
        assert doors[0].run_kiosk("fleet", "status").exit_code == 1

        processes[0].terminate()
        assert processes[0].wait(30) == 0
