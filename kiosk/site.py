"""A site is a directory with a configuration, a key and a store."""

from pathlib import Path

from kiosk.config import CONFIG_FILE_NAME, Config, load_config
from kiosk.errors import KioskError
from kiosk.runtime.files import write_atomically
from kiosk.runtime.names import generate_terminal_name
from kiosk.store import Store

_CONFIG_TEMPLATE = """\
# Every setting is described in docs/configuration.md. Paths are relative to this file.
version: 1

terminal: "{terminal}"  # this door's name in events and in the audit log; unique on an MQTT broker
mode: door  # or monitor, which reports who is seen and never grants

# recognition:
#   stranger_rate: 0.001  # the share of strangers' visits that may be accepted

# With no schedule, everyone who is enrolled may enter at any time.
# policy:
#   timezone: Europe/Berlin
#   schedules:
#     staff: [mon-fri 07:00-19:00]
#     security: [always]
"""


def create_site(directory: Path, terminal: str | None = None) -> Path:
    """Create a site in `directory` and return its configuration file. An existing configuration is kept."""
    config_file = directory.absolute() / CONFIG_FILE_NAME
    if config_file.exists():
        config = load_config(config_file)
    else:
        config = Config.model_validate({}, context={"file": config_file})
    if config.store.path.exists():
        raise KioskError(f"{config.store.path}: already exists; a site is never overwritten")
    directory.mkdir(mode=0o750, parents=True, exist_ok=True)
    if not config_file.exists():
        with write_atomically(config_file) as temporary_path:
            temporary_path.write_text(_CONFIG_TEMPLATE.format(terminal=terminal or generate_terminal_name()))
    Store.create(load_config(config_file))
    return config_file
