"""Time commands at a typical size and at ten times it: `python -m tools.benchmark_commands DATA [PART...]`.

The parts are start, faces, evaluate, recordings and store. Each command runs once in its own process,
start-up included, with the models. The recordings and the audit log are simulated; the other faces are real.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

from kiosk.config import load_config
from kiosk.simulator import parse_scene
from kiosk.sources.folder import write_folder
from kiosk.store import Store
from tools.benchmark_store import populate_store
from tools.sdk_files import write_bag, write_db3
from tools.sites import (
    KIOSK_COMMAND,
    create_empty_site,
    create_enrolled_site,
    list_staff,
    read_rows,
    write_manifest,
)

type Commands = Iterator[tuple[str, Sequence[object]]]  # each a label and the arguments


def generate_startup_commands(directory: Path, data_directory: Path, scale: int) -> Commands:
    if scale > 1:
        return
    yield "--help", ["--help"]
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(directory / "cache")):
        yield "demo, which compiles", ["demo"]
        yield "demo again", ["demo"]
    yield "init", ["init", directory / "new", "--offline"]
    staff = list_staff(data_directory, 30)
    site_options = ["--config", create_enrolled_site(directory / "site", data_directory, staff)]
    _, photo, _ = staff[0]
    yield "identify, one photo", ["identify", photo, *site_options]
    yield "inspect, one photo", ["inspect", photo, "--out", directory / "stages.png", *site_options]
    yield "enroll, one recording", ["enroll", "staff-01", "sim:enroll:1", *site_options]
    yield "doctor", ["doctor", "--source", "sim:visit:1", *site_options]


def generate_face_commands(directory: Path, data_directory: Path, scale: int) -> Commands:
    site_options, row_count = ["--config", create_empty_site(directory / "site")], 180 * scale
    staff = write_manifest(directory / "staff.csv", data_directory, list_staff(data_directory, row_count))
    yield f"enroll, {row_count} people", ["enroll", "--manifest", staff, *site_options]
    yield f"enroll, the same {row_count} again", ["enroll", "--manifest", staff, *site_options]
    probes = islice(cycle(read_rows(data_directory / "rap3df/probes.csv")), row_count)
    stills = write_manifest(directory / "stills.csv", data_directory, probes)
    yield f"identify, {row_count} stills", ["identify", "--manifest", stills, *site_options]


def generate_evaluate_commands(directory: Path, data_directory: Path, scale: int) -> Commands:
    person_count = 30 * scale
    options = ["--config", create_empty_site(directory / "site")]
    for name, row_count in (
        ("enroll", person_count),
        ("probes", person_count),
        ("strangers", 5 * person_count),
    ):
        rows = sorted(read_rows(data_directory / "lfw" / f"{name}.csv"))[:row_count]
        options += [f"--{name}", write_manifest(directory / f"{name}.csv", data_directory, rows)]
    yield f"evaluate, {person_count} people in {7 * person_count} photos", ["evaluate", *options]


def generate_recording_commands(directory: Path, data_directory: Path, scale: int) -> Commands:
    config_file = create_enrolled_site(directory / "site", data_directory, list_staff(data_directory, 30))
    scene = parse_scene("visit:1")
    scene = sum([scene] * (scale - 1), scene)
    size = f"{len(scene)} frames"
    recordings = {
        "folder": write_folder(directory / "pngs", scene),
        ".mcap": directory / "a.mcap",
        ".db3": write_db3(directory / "a.db3", scene),
        ".bag": write_bag(directory / "a.bag", scene),
    }
    yield f"recording convert, {size}", ["recording", "convert", recordings[".db3"], recordings[".mcap"]]
    yield f"recording info, {size}", ["recording", "info", recordings[".mcap"]]
    for name, path in recordings.items():
        yield f"replay {name}, {size}", ["replay", path, "--config", config_file]


def generate_store_commands(directory: Path, data_directory: Path, scale: int) -> Commands:
    config_file = create_empty_site(directory / "site", install_models=False)
    person_count, entry_count = 1000 * scale, 100_000 * scale
    with Store.open(load_config(config_file)) as store:
        populate_store(store, person_count, entry_count)
    for size, commands in {
        f"{person_count} people": [
            ["people", "list"],
            ["people", "list", "--json"],
            ["people", "show", "staff-1"],
        ],
        f"{entry_count} entries": [
            ["audit"],
            ["audit", "--person", "staff-1"],
            ["audit", "--reason", "spoof", "--json"],
            ["audit", "--at", "2026-01-02T08:00"],
            ["audit", "export"],
            ["audit", "export", "--json"],
            ["audit", "verify"],
        ],
        "both": [["backup", "b"], ["restore", "b"], ["people", "erase", "staff-2", "--yes"], ["rotate-key"]],
    }.items():
        for arguments in commands:
            yield f"{' '.join(arguments)}, {size}", [*arguments, "--config", config_file]


PARTS = {
    "start": generate_startup_commands,
    "faces": generate_face_commands,
    "evaluate": generate_evaluate_commands,
    "recordings": generate_recording_commands,
    "store": generate_store_commands,
}


def measure_command(arguments: Sequence[object], directory: Path) -> str:
    """Return the elapsed time, the CPU time and the peak memory, as table columns."""
    # Linux includes a parent's memory in its child's peak, so a small intermediate process is the parent.
    wrapper = (
        "import resource, subprocess, sys; "
        "status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL); "
        "usage = resource.getrusage(resource.RUSAGE_CHILDREN); "
        "print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss); sys.exit(status)"
    )
    command = [sys.executable, "-S", "-c", wrapper, *KIOSK_COMMAND, *map(str, arguments)]
    start_s = time.monotonic()
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if result.returncode not in (0, 1) or "Traceback" in result.stderr:
        raise SystemExit(result.stderr)
    cpu_s, peak_kb = map(float, result.stdout.split())
    return f"{time.monotonic() - start_s:8.2f}{cpu_s:8.2f}{peak_kb * 1024 / 1e6:8.0f}"


def main(data_directory: Path, part_names: Sequence[str]) -> None:
    print(f"{'':56}{'s':>8}{'CPU s':>8}{'MB':>8}")
    for name in part_names or PARTS:
        for scale in 1, 10:
            with tempfile.TemporaryDirectory() as directory:
                for label, arguments in PARTS[name](Path(directory), data_directory, scale):
                    print(f"{label:56}{measure_command(arguments, Path(directory))}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
