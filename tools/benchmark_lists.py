"""Measure staff lists: `python -m tools.benchmark_lists DATA [sync|cores|directories]...`.

sync: an unchanged list of 10,000 simulated people, each with a photo file, through the command.
cores: planning the import of 300 real people, on one core and on all.
directories: how often a directory of one real person is refused, and one of two people is accepted.
"""

import os
import random
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import openpyxl

from kiosk.config import load_config
from kiosk.enrolment.lists import Action, ImportOptions, apply_import, plan_import, read_staff_list
from kiosk.enrolment.photos import compute_file_signature
from kiosk.store import NewFace, Store
from tools.benchmark_commands import measure_command
from tools.sites import create_empty_site, list_staff, read_rows, write_manifest

SYNC_PERSON_COUNT = 10_000
CORES_PERSON_COUNT = 300
DIRECTORY_COUNT = 20


def measure_sync(directory: Path, _: Path) -> None:
    config_file = create_empty_site(directory / "site")
    config, workbook = load_config(config_file), openpyxl.Workbook()
    rows = [["Employee ID", "Name", "Groups", "Card", "Start date", "End date", "Status", "Consent"]]
    rows += [
        [
            f"staff-{index}",
            f"Staff {index}",
            "staff",
            str(index),
            "2024-01-15",
            "",
            "Active",
            "signed 2024-01-15",
        ]
        for index in range(SYNC_PERSON_COUNT)
    ]
    for row in rows:
        workbook.active.append(row)
    workbook.save(directory / "staff.xlsx")
    (directory / "staff.csv").write_text("\n".join(map(",".join, rows)))
    with Store.open(config) as store:
        plan = plan_import(
            store, config, read_staff_list(directory / "staff.csv", config), ImportOptions(sync=True)
        )
        (directory / "photos").mkdir()
        person_ids = [outcome.person for outcome in apply_import(store, plan)]
        with store.transaction():
            for person_id in person_ids:
                (photo := directory / "photos" / f"{person_id}.jpg").touch()
                store.faces.add(person_id, [NewFace(b"", origin="photo")])
                store.faces.set_file_signatures(person_id, {"photo": compute_file_signature(photo)})
    for name in "staff.csv", "staff.xlsx":
        arguments = ["enroll", "--manifest", name, "--sync", "--config", config_file]
        print(f"{name}, unchanged: s, CPU s, MB:", measure_command(arguments, directory))


def measure_cores(directory: Path, data_directory: Path) -> None:
    config, all_cores = load_config(create_empty_site(directory / "site")), os.sched_getaffinity(0)
    staff = list_staff(data_directory, CORES_PERSON_COUNT)
    with Store.open(config) as store:
        for label, rows, cores in (
            ("warm-up", staff[60:68], all_cores),
            ("one", staff, {min(all_cores)}),
            ("all", staff, all_cores),
        ):
            staff_list = read_staff_list(
                write_manifest(directory / "staff.csv", data_directory, rows), config
            )
            os.sched_setaffinity(0, cores)
            start_s, start_cpu_s, start_thread_s = (
                time.perf_counter(),
                time.process_time(),
                time.thread_time(),
            )
            counts = plan_import(store, config, staff_list).count_actions()
            print(
                f"{label}, {len(cores)} cores, {counts[Action.JOIN]} of {len(rows)} join:"
                f" {time.perf_counter() - start_s:.1f} s, {time.process_time() - start_cpu_s:.1f} s of CPU,"
                f" {time.thread_time() - start_thread_s:.1f} s of it on the main thread"
            )


def measure_directories(directory: Path, data_directory: Path) -> None:
    rng = random.Random(0)
    for dataset in "orl", "rap3df":
        photos_by_person = defaultdict(list)
        for name in "enroll.csv", "probes.csv":
            for person, photo, _ in read_rows(data_directory / dataset / name):
                photos_by_person[person].append(photo)
        people = [photos for photos in photos_by_person.values() if len(photos) >= 4]
        for index in range(DIRECTORY_COUNT):
            own, other = (rng.sample(photos, 4) for photos in rng.sample(people, 2))
            own_count = 1 + index % 3
            for kind, photos in ("one", own[: own_count + 1]), ("two", [*own[:own_count], other[0]]):
                (target := directory / dataset / f"{kind}-{index}").mkdir(parents=True)
                for number, photo in enumerate(rng.sample(photos, len(photos))):
                    shutil.copy(photo, target / f"{number}{photo.suffix}")
        for has_models in True, False:
            config = load_config(create_empty_site(directory / f"{dataset}-{has_models}", has_models))
            with Store.open(config) as store:
                staff_list = read_staff_list(directory / dataset, config)
                plan = plan_import(store, config, staff_list, ImportOptions(allow_similar=True))
            for kind in "one", "two":
                plans = [person for person in plan.people if person.person.startswith(kind)]
                joined = [person for person in plans if person.action is Action.JOIN]
                complete_count = sum(not any(report.reason for report in person.reports) for person in joined)
                print(
                    f"{dataset}, models {has_models}, directories of {kind}: {len(joined)} of {len(plans)}"
                    f" enrol, {complete_count} with every photo"
                )


PARTS = {"sync": measure_sync, "cores": measure_cores, "directories": measure_directories}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            PARTS[part](Path(temporary_directory), Path(sys.argv[1]).resolve())
