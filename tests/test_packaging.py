"""The features of a plain `pip install`, run with the modules of every other distribution unavailable."""

import json
import subprocess
import sys
import tomllib
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from kiosk.simulator import still
from tests.support.console import ConsoleClient, find_free_port
from tests.support.sites import Site
from tests.support.waiting import wait_until

EXTRA_MODULES = {"gpiod", "osdp", "serial", "paho", "cryptography", "nats"}


def list_base_distributions():
    """Return the names of the project's dependencies without extras, and of their transitive dependencies."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    visited, pending = set(), [(line, "") for line in project["dependencies"]]
    while pending:
        line, parent_extra = pending.pop()
        requirement = Requirement(line)
        if requirement.marker and not requirement.marker.evaluate({"extra": parent_extra}):
            continue
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in visited:
                visited.add((name, extra))
                pending += [(dependency, extra) for dependency in metadata.requires(name) or ()]
    return {"kiosk", *(name for name, _ in visited)}


@pytest.fixture(scope="module")
def base_command():
    """Return a `kiosk` command that cannot import the modules of the extras or of the development tools."""
    base_distributions = list_base_distributions()
    blocked_modules = sorted(
        module
        for module, distributions in metadata.packages_distributions().items()
        if module != "kiosk" and base_distributions.isdisjoint(map(canonicalize_name, distributions))
    )
    assert set(blocked_modules) >= EXTRA_MODULES
    # Importing a name that maps to None in sys.modules raises ModuleNotFoundError.
    block_imports = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules}))"
    return [sys.executable, "-c", f"{block_imports}; from kiosk.cli import main; main()"]


def write_still_manifest(directory, name, seed):
    """Write a manifest with one RGB-D still of each of three simulated people, and return its path."""
    lines = ["person,color,depth"]
    for person in range(3):
        frame, stem = still(person, seed=seed), f"{name}-{person}"
        Image.fromarray(frame.color).save(directory / f"{stem}.png")
        Image.fromarray(frame.depth).save(directory / f"{stem}-depth.png")
        lines.append(f"staff-{person},{stem}.png,{stem}-depth.png")
    (directory / "intrinsics.json").write_text(json.dumps(asdict(frame.intrinsics)))
    (directory / f"{name}.csv").write_text("\n".join(lines))
    return directory / f"{name}.csv"


def test_the_console_and_the_report_need_no_extra(base_command, tmp_path):
    site = Site(tmp_path / "site", web={"port": find_free_port()})
    site_options = ["--config", site.config_file]
    references = write_still_manifest(tmp_path, "references", seed=0)
    probes = write_still_manifest(tmp_path, "probes", seed=1)

    client = ConsoleClient(site)
    with subprocess.Popen([*base_command, "web", "serve", *site_options]) as process:
        try:
            wait_until(lambda: process.poll() is not None or client.is_up(), timeout_s=120)
            assert process.poll() is None
            session = client.create_session(client.tokens["operator"])
            assert b"<html" in client.send_request("/", **session).body
            photos = {"face.png": (tmp_path / "references-0.png").read_bytes()}
            (report,) = client.upload_photos(photos, person="staff-0").json["reports"]
            assert report["result"] == "enrolled"
            for path in ("/api/people", "/api/audit"):
                assert b"staff-0" in client.send_request(path).body
            assert client.send_request("/api/health").status == 200
            assert client.send_request("/api/fleet").json == {"doors": []}
            assert b"kiosk_" in client.send_request("/metrics", role="metrics").body
        finally:
            process.kill()

    report_path = tmp_path / "report.html"
    arguments = ["evaluate", "--enroll", references, "--probes", probes, "--report", report_path, "--json"]
    evaluation = subprocess.run(
        [*base_command, *arguments, *site_options], capture_output=True, text=True, timeout=300
    )
    assert evaluation.returncode == 0, evaluation.stderr
    assert json.loads(evaluation.stdout)["rank1"] == 1
    assert 'src="data:image/' in report_path.read_text()


def test_command_that_needs_a_missing_extra_names_it(base_command, tmp_path):
    command = [*base_command, "fleet", "status", "--config", Site(tmp_path / "site").config_file]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 2
    assert "pip install '.[fleet]'" in process.stderr
