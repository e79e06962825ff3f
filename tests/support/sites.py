"""Temporary sites, and helpers that run the command line against them."""

import contextlib
import io
import json
import subprocess
import sys
from dataclasses import dataclass

import yaml

from kiosk import cli
from kiosk.config import load_config
from kiosk.runtime.logs import configure_logging
from kiosk.site import create_site
from kiosk.store import Store


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def records(self):
        """Standard output as JSON objects. Any other output fails the test."""
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def error_message(self):
        """The error message, which must be one line with exit code 2."""
        assert self.exit_code == 2, self
        (line,) = self.stderr.splitlines()
        return line


def run_kiosk(*arguments):
    """Run a command in this process, which avoids the interpreter's start-up time."""
    stdout, stderr, exit_code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            cli.main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            exit_code = system_exit.code or 0
    configure_logging()
    return CommandResult(exit_code, stdout.getvalue(), stderr.getvalue())


def run_kiosk_process(*arguments, **options):
    """Run a command in a subprocess, passing `options` to `subprocess.run`."""
    command = [sys.executable, "-m", "kiosk", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    return CommandResult(process.returncode, process.stdout, process.stderr)


class Site:
    """`Site(tmp_path / "site", mode="monitor", policy={...})` creates an offline site with those settings."""

    def __init__(self, directory, **settings):
        self.directory = directory
        self.config_file = create_site(directory, terminal="door")
        if settings:
            self.update_config(**settings)

    def update_config(self, **settings):
        self.config_file.write_text(yaml.safe_dump(yaml.safe_load(self.config_file.read_text()) | settings))

    @property
    def config(self):
        return load_config(self.config_file)

    def open_store(self):
        return Store.open(self.config)

    def run_kiosk(self, *arguments):
        return run_kiosk(*arguments, "--config", self.config_file)
