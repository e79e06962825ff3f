"""The package, installed in a read-only directory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kiosk

PRINT_CACHE_PATH = (
    "from kiosk.face.heads import _compute_head_scores as kernel; print(kernel.stats.cache_path)"
)
# Root ignores file permissions unless it drops CAP_DAC_OVERRIDE.
UNPRIVILEGED_PREFIX = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


@pytest.fixture
def install_directory(tmp_path):
    directory = tmp_path / "installed"
    shutil.copytree(
        Path(kiosk.__file__).parent, directory / "kiosk", ignore=shutil.ignore_patterns("__pycache__")
    )
    subprocess.run(["chmod", "-R", "a-w", directory], check=True)
    yield directory
    subprocess.run(["chmod", "-R", "u+w", directory], check=True)


def get_cache_directory(install_directory, home_directory, temporary_directory):
    command = [*UNPRIVILEGED_PREFIX, sys.executable, "-c", PRINT_CACHE_PATH]
    environment = {"PATH": os.environ["PATH"], "HOME": home_directory, "TMPDIR": temporary_directory}
    process = subprocess.run(command, cwd=install_directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return Path(process.stdout.strip())


def test_compiled_code_is_cached_in_the_user_cache_directory(install_directory, tmp_path):
    assert get_cache_directory(install_directory, tmp_path, tmp_path).is_relative_to(tmp_path / ".cache")


def test_without_a_writable_home_the_cache_is_temporary_and_removed(install_directory, tmp_path):
    assert get_cache_directory(install_directory, install_directory / "no-home", tmp_path).is_relative_to(
        tmp_path
    )
    assert list(tmp_path.iterdir()) == [install_directory]
