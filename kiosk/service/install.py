"""Installs a terminal in the systemd layout: configuration and key in /etc/kiosk, store in /var/lib/kiosk."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kiosk.config import Config, load_config
from kiosk.config.editing import add_policy_settings
from kiosk.errors import KioskError
from kiosk.events.endpoint import IpcEndpoint, parse_endpoint
from kiosk.runtime.files import write_atomically
from kiosk.runtime.names import NAME_PATTERN, generate_terminal_name
from kiosk.store import Store

CONFIG_DIRECTORY = Path("/etc/kiosk")
STATE_DIRECTORY = Path("/var/lib/kiosk")
INSTALL_PATHS = {
    "kiosk.service": "etc/systemd/system/kiosk.service",
    "kiosk@.service": "etc/systemd/system/kiosk@.service",
    "kiosk-relay@.service": "etc/systemd/system/kiosk-relay@.service",
    "kiosk-osdp@.service": "etc/systemd/system/kiosk-osdp@.service",
    "kiosk-mqtt@.service": "etc/systemd/system/kiosk-mqtt@.service",
    "kiosk-webhook@.service": "etc/systemd/system/kiosk-webhook@.service",
    "kiosk-fleet.service": "etc/systemd/system/kiosk-fleet.service",
    "70-kiosk-gpio.rules": "etc/udev/rules.d/70-kiosk-gpio.rules",
    "70-kiosk-realsense.rules": "etc/udev/rules.d/70-kiosk-realsense.rules",
    "kiosk.sysusers": "etc/sysusers.d/kiosk.conf",
}
_CONFIG_TEMPLATE = """\
# Every setting is described in docs/configuration.md. The service can write only under {state}.
version: 1
terminal: "{terminal}"
mode: door
models: {state}/models
store:
  path: {state}/store.db
events:
  endpoint: ipc://{state}/{prefix}events.sock
daemon:
  control_socket: {state}/{prefix}control.sock
"""


@dataclass(frozen=True, slots=True)
class Installation:
    unit: str
    config_file: Path


def install_service(root: Path, name: str | None = None, serial: str | None = None) -> Installation:
    """Install under `root`. Idempotent: the units are replaced; a configuration, key or store is kept.

    `name` adds an instance of the template unit, which shares the machine's store.
    """
    is_host_root = root.resolve() == Path("/")
    _check_arguments(name, serial)
    if is_host_root:
        _check_host()
    config_file = _rebase_path(root, CONFIG_DIRECTORY) / f"{name or 'kiosk'}.yaml"
    if config_file.exists():
        _check_config(load_config(config_file), config_file, serial)
    _copy_units(root)
    _write_config(config_file, name, serial)
    _create_store(root, config_file)
    if os.geteuid() == 0:
        _set_ownership(root, config_file)
    if is_host_root:
        _run_command("systemctl", "daemon-reload")
        _run_command("udevadm", "control", "--reload")
        _run_command(
            "udevadm", "trigger", *(f"--subsystem-match={kind}" for kind in ("usb", "video4linux", "gpio"))
        )
    return Installation(f"kiosk@{name}" if name else "kiosk", config_file)


def _check_arguments(name: str | None, serial: str | None) -> None:
    if name is not None and (name == "kiosk" or not re.fullmatch(NAME_PATTERN, name)):
        raise KioskError(f"--name {name}: use up to 64 letters, digits and dashes, other than 'kiosk'")
    if serial is not None and not re.fullmatch(r"[A-Za-z0-9]+", serial):
        raise KioskError(f"--serial {serial}: not a serial number; `kiosk doctor` lists them")
    if name and not serial:
        raise KioskError("--name needs --serial: the order of the cameras can change at every boot")


def _check_host() -> None:
    if os.geteuid() != 0:
        raise KioskError("installing the service needs root; run it with sudo")
    if not Path("/run/systemd/system").is_dir():
        raise KioskError("systemd is not running here; --root DIR writes the files for another system")
    for path in (Path(sys.executable), Path(sys.executable).resolve(), Path(__file__).resolve()):
        if any(path.is_relative_to(hidden_directory) for hidden_directory in ("/home", "/root", "/tmp")):
            raise KioskError(f"the service's sandbox hides {path}; install kiosk in /opt/kiosk instead")


def _check_config(config: Config, config_file: Path, serial: str | None) -> None:
    writable_paths = {"store.path": config.store.path, "daemon.control_socket": config.daemon.control_socket}
    if isinstance(endpoint := parse_endpoint(config.events.endpoint, config.site_directory), IpcEndpoint):
        writable_paths["events.endpoint"] = endpoint.path
    for key, path in writable_paths.items():
        if not path.is_relative_to(STATE_DIRECTORY):
            raise KioskError(
                f"{config_file}: {key} is {path}, but the service can write only under {STATE_DIRECTORY}"
            )
    if "key_file" in config.store.model_fields_set:
        raise KioskError(
            f"{config_file}: remove store.key_file; the service receives {CONFIG_DIRECTORY}/store.key"
        )
    if serial and serial != config.camera.serial:
        raise KioskError(f"{config_file} exists, and is never overwritten; set camera.serial in it")


def _copy_units(root: Path) -> None:
    # The directory is inside this package in a wheel, and at the repository root in a checkout.
    packaged_directory = Path(__file__).with_name("systemd")
    unit_directory = (
        packaged_directory if packaged_directory.is_dir() else Path(__file__).parents[2] / "systemd"
    )
    command = f'"{sys.executable.replace("%", "%%")}" -I -m kiosk'
    for source, target in INSTALL_PATHS.items():
        (root / target).parent.mkdir(parents=True, exist_ok=True)
        if (root / target).is_char_device():  # `systemctl mask` links a unit to /dev/null
            continue
        with write_atomically(root / target, replace=True, mode=0o644) as draft_path:
            draft_path.write_text(
                (unit_directory / source).read_text().replace("/usr/bin/env kiosk", command)
            )


def _write_config(config_file: Path, name: str | None, serial: str | None) -> None:
    if not config_file.exists():
        config_file.parent.mkdir(mode=0o750, exist_ok=True)
        text = _CONFIG_TEMPLATE.format(
            state=STATE_DIRECTORY,
            terminal=name or generate_terminal_name(),
            prefix=f"{name}-" if name else "",
        )
        with write_atomically(config_file, mode=0o640) as draft_path:
            draft_path.write_text(text + (f'camera:\n  serial: "{serial}"\n' if serial else ""))
        _copy_sibling_policy(config_file)


def _copy_sibling_policy(config_file: Path) -> None:
    """Give a new door the policy of another door with the same store, unless it inherits schedules."""
    config = load_config(config_file)
    if config.policy.schedules:
        return
    for sibling_file in sorted(config_file.parent.glob("*.yaml")):
        with suppress(KioskError):  # not a door's configuration
            sibling = load_config(sibling_file)
            if sibling.store.path == config.store.path and sibling.policy.schedules:
                break
    else:
        return
    add_policy_settings(config_file, sibling.policy.to_settings())


def _create_store(root: Path, config_file: Path) -> None:
    config = load_config(config_file)
    store = config.store.model_copy(update={"path": _rebase_path(root, config.store.path)})
    if not store.path.exists():
        store.path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        Store.create(config.model_copy(update={"store": store}))


def _set_ownership(root: Path, config_file: Path) -> None:
    """Make the service's user own its state and read its configuration. The key remains root's."""
    _run_command("systemd-sysusers", f"--root={root.absolute()}", "kiosk.conf")
    accounts = (line.split(":") for line in (root / "etc/passwd").read_text().splitlines())
    uid, gid = next((int(fields[2]), int(fields[3])) for fields in accounts if fields[0] == "kiosk")
    for path in (config_file.parent, config_file):
        os.chown(path, 0, gid)
    for path in (
        _rebase_path(root, STATE_DIRECTORY),
        _rebase_path(root, load_config(config_file).store.path),
    ):
        os.chown(path, uid, gid, follow_symlinks=False)


def _rebase_path(root: Path, path: Path) -> Path:
    return root.absolute() / path.relative_to("/")


def _run_command(*command: str) -> None:
    if not shutil.which(command[0]):
        raise KioskError(f"{command[0]} is not installed; the service needs systemd and udev")
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise KioskError(f"`{' '.join(command)}` failed: {process.stderr.strip()}")
