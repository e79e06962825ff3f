"""Finds, parses and validates a site's configuration."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kiosk.config import document
from kiosk.config.schema import VERSION, Config, StoreConfig
from kiosk.errors import KioskError
from kiosk.runtime.redaction import redact_urls

__all__ = ["CONFIG_FILE_NAME", "Config", "find_config_file", "load_config"]

CONFIG_FILE_NAME = "kiosk.yaml"


def find_config_file(path: Path | str | None = None) -> Path:
    """Return the configuration file to use. If `path` is a site directory, return the file in it."""
    if explicit_path := path or os.environ.get("KIOSK_CONFIG"):
        file = Path(explicit_path).absolute()
        return file / CONFIG_FILE_NAME if file.is_dir() else file
    for file in (Path.cwd() / CONFIG_FILE_NAME, Path("/etc/kiosk") / CONFIG_FILE_NAME):
        if file.exists():
            return file
    raise KioskError(
        f"no {CONFIG_FILE_NAME} here or in /etc/kiosk; give --config FILE, or run `kiosk init DIR`"
    )


def load_config(path: Path | str | None = None, overrides: Sequence[str] = ()) -> Config:
    """Read the configuration file, then apply `dotted.key=value` overrides."""
    file = find_config_file(path)
    settings = _read_settings(file)
    _inherit_policy(settings, file)
    overridden_keys = [_apply_override(settings, override) for override in overrides]
    try:
        return Config.model_validate(settings, context={"file": file})
    except ValidationError as error:
        key, message = _describe_first_error(error)
        is_from_option = any(
            f"{name}.".startswith(f"{key}.") or key.startswith(f"{name}.") for name in overridden_keys
        )
        raise KioskError(f"{'--set' if is_from_option else f'{file}:'} {key}: {message}") from None


def _read_settings(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            settings = document.parse_yaml(stream.read(document.MAX_BYTES + 1), str(file))
    except OSError as error:
        raise KioskError(f"{file}: {error.strerror}") from None
    if settings is None:
        # A file truncated by a failed save must not remove every schedule.
        raise KioskError(f"{file}: is empty; it needs at least the line 'version: {VERSION}'")
    if not isinstance(settings, dict):
        raise KioskError(f"{file}: expected lines of 'key: value'")
    version = settings.get("version")
    if isinstance(version, int) and version > VERSION:
        raise KioskError(f"{file}: version {version} is newer than this kiosk reads ({VERSION}); upgrade it")
    return settings


def _inherit_policy(settings: dict[str, Any], file: Path) -> None:
    """Doors that share a store share a policy: `file` inherits from the main file beside it."""
    main_file = file.with_name(CONFIG_FILE_NAME)
    policy = settings.get("policy") or {}
    if file == main_file or not main_file.exists() or not isinstance(policy, dict):
        return
    main_settings = _read_settings(main_file)
    if _get_store_path(main_settings, file.parent) == _get_store_path(settings, file.parent):
        inherited_policy = load_config(main_file).policy.to_settings()
        settings["policy"] = policy | {
            key: policy.get(key) or value for key, value in inherited_policy.items()
        }


def _get_store_path(settings: dict[str, Any], directory: Path) -> Path:
    section = settings.get("store")
    path = section.get("path") if isinstance(section, dict) else None
    return (directory / str(path or StoreConfig.model_fields["path"].default)).resolve()


def _apply_override(settings: dict[str, Any], override: str) -> str:
    """Apply one `dotted.key=value` to `settings`, and return the key."""
    key, separator, text = (part.strip() for part in override.partition("="))
    if not separator or not key:
        raise KioskError(f"--set {redact_urls(override)}: expected dotted.key=value")
    *sections, name = key.split(".")
    for section in sections:
        if settings.get(section) is None:
            settings[section] = {}
        settings = settings[section]
        if not isinstance(settings, dict):
            raise KioskError(f"--set {key}: {section} has no keys under it")
    # Addresses and paths may contain ': ' or ' #', so only a value that resembles YAML is parsed.
    is_literal = (" " in text and text[0] not in "[{'\"") or text.endswith(":")
    settings[name] = text if is_literal else document.parse_yaml(text, f"--set {key}")
    return key


def _describe_first_error(error: ValidationError) -> tuple[str, str]:
    """Return the dotted key and the message of the first error."""
    first_error = error.errors()[0]
    key_parts = [str(part) for part in first_error["loc"]]
    message = first_error["msg"].removeprefix("Value error, ")
    if first_error["type"] == "unknown_key":
        key_parts.append(str(first_error["ctx"]["key"]))
    elif first_error["type"] == "model_type":
        message = "expected indented lines of 'key: value' under it"
    elif first_error["type"] != "value_error":
        message = f"{message[0].lower()}{message[1:]} (got {redact_urls(repr(first_error['input'])):.60})"
    return ".".join(key_parts), message
