"""Time the door's audit writes while real commands make long writes to the same store.

python -m tools.benchmark_write_lock [--people 600] [--entries 100000]
"""

import argparse
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

from kiosk.config import load_config
from kiosk.daemon.store_monitor import DECISION_BUSY_TIMEOUT_S
from kiosk.decisions import Decision, Reason
from kiosk.policy import Policy
from kiosk.runtime.scratch import create_scratch_directory
from kiosk.site import create_site
from kiosk.store import Store
from kiosk.store.backup import create_backup
from tools.benchmark_store import populate_store
from tools.sites import KIOSK_COMMAND

DECISION_INTERVAL_S = 0.05


def measure_longest_write(config_file: Path, *arguments: str | Path) -> str:
    """Run a command, and describe the longest decision that was recorded meanwhile."""
    config, longest_s, start_s = load_config(config_file), 0.0, time.monotonic()
    with Store.open(config) as store:
        store.database.set_busy_timeout(DECISION_BUSY_TIMEOUT_S)
        policy, command = Policy(config, store), [*KIOSK_COMMAND, *arguments, "--config", config_file]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                write_start_s = time.monotonic()
                policy.record_decision(
                    Decision(reason=Reason.NO_FACE), datetime.now(UTC), event_id="", origin="live"
                )
                longest_s = max(longest_s, time.monotonic() - write_start_s)
                time.sleep(DECISION_INTERVAL_S)
    elapsed_s = time.monotonic() - start_s
    return f"exit {process.returncode} after {elapsed_s:4.1f} s; longest write {longest_s:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=600)
    parser.add_argument("--entries", type=int, default=100_000)
    arguments = parser.parse_args()
    with create_scratch_directory() as directory:
        config, backup_file = load_config(create_site(directory / "old")), directory / "backup"
        with Store.open(config) as store:
            populate_store(store, arguments.people, arguments.entries)
            create_backup(store, backup_file, config.policy)
        person_ids = [f"staff-{index}" for index in range(arguments.people)]
        (manifest := directory / "staff.csv").write_text(
            "".join(["person,groups\n", *(f"{person_id},day\n" for person_id in person_ids)])
        )
        config_file = create_site(directory / "new")
        for name, command_arguments in {
            "restore": ["restore", backup_file, "--key-file", config.store.key_file],
            "backup": ["backup", directory / "second backup"],
            "import": ["enroll", "--manifest", manifest],
            "revoke all": ["people", "revoke", *person_ids],
            "audit prune": [
                "audit",
                "prune",
                "--set",
                "audit.retention_days=1",
                "--set",
                "policy.clock=trusted",
            ],
            "erase all": ["people", "erase", "--yes", *person_ids],
            "rotate-key": ["rotate-key"],  # refused while the store is open
        }.items():
            print(f"{name:<12}{measure_longest_write(config_file, *command_arguments)}", flush=True)


if __name__ == "__main__":
    main()
