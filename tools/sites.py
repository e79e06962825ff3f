"""Create the benchmarks' sites and manifests with the commands that a user would run."""

import csv
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from kiosk.sources.manifest import read_manifest
from tests.support.models import MODEL_DIRECTORY

KIOSK_COMMAND = [sys.executable, "-m", "kiosk"]

type Row = tuple[str, Path, Path | None]  # person, colour file and depth file


def read_rows(manifest: Path) -> list[Row]:
    """Return the rows of `manifest` with absolute paths."""
    directory = manifest.resolve().parent
    return [
        (
            row.person,
            directory / row.fields["color"],
            directory / depth if (depth := row.fields.get("depth")) else None,
        )
        for row in read_manifest(manifest)
    ]


def list_staff(data_directory: Path, person_count: int) -> list[Row]:
    """Return up to 1,864 real people: rap3df's 64 with depth, followed by lfw's photos."""
    manifests = "rap3df/enroll.csv", "lfw/enroll.csv", "lfw/strangers.csv"
    rows = [row for name in manifests for row in read_rows(data_directory / name)][:person_count]
    return [(person or f"staff-{index}", color, depth) for index, (person, color, depth) in enumerate(rows)]


def write_manifest(path: Path, data_directory: Path, rows: Iterable[Row]) -> Path:
    shutil.copy(data_directory / "rap3df" / "intrinsics.json", path.parent)
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([("person", "color", "depth"), *rows])
    return path


def run_kiosk(*arguments: str | Path, allow_refusals: bool = False) -> None:
    result = subprocess.run([*KIOSK_COMMAND, *arguments], check=False, capture_output=True, text=True)
    if not (allow_refusals and result.stderr.endswith("refused.\n")):
        result.check_returncode()


def create_empty_site(directory: Path, install_models: bool = True) -> Path:
    """Create a site, and return its configuration file."""
    config_file = directory / "kiosk.yaml"
    run_kiosk("init", directory, "--offline")
    if install_models:
        run_kiosk("models", "pull", "--from", MODEL_DIRECTORY, "--config", config_file)
    return config_file


def create_enrolled_site(
    directory: Path, data_directory: Path, rows: Iterable[Row], install_models: bool = True
) -> Path:
    """Create a site and enrol `rows`, and return its configuration file. Group photos are refused."""
    config_file = create_empty_site(directory, install_models)
    manifest = write_manifest(directory / "staff.csv", data_directory, rows)
    run_kiosk("enroll", "--manifest", manifest, "--config", config_file, allow_refusals=True)
    return config_file
