"""Records configuration changes in the audit log when the daemon applies them."""

import json
from collections.abc import Iterator, Mapping

from kiosk.config import Config
from kiosk.store import Store

# The settings that control access, event subscribers and retention.
_AUDITED_SETTINGS = dict.fromkeys(("mode", "recognition", "policy", "fleet", "audit"), True) | {
    "events": {"client_keys"}
}


def record_settings(config: Config, store: Store) -> None:
    """Audit the settings that differ from this terminal's previous run or, without one, the defaults."""
    if changes := diff_settings(config, store):
        details = {key: new for key, (_, new) in changes.items()}
        details["old"] = {key: old for key, (old, _) in changes.items()}
        store.set_setting(_get_setting_name(config), json.dumps(_get_audited_settings(config)), details)


def diff_settings(config: Config, store: Store) -> dict[str, tuple[object, object]]:
    """Return the recorded value and the value in `config` of each audited setting where they differ."""
    current = _get_audited_settings(config)
    recorded = json.loads(store.get_setting(_get_setting_name(config)) or "{}")
    previous = _get_audited_settings(Config.model_validate({})) | recorded
    return {
        key: (previous.get(key), current.get(key))
        for key in sorted(previous | current)
        if current.get(key) != previous.get(key)
    }


def _get_setting_name(config: Config) -> str:
    return f"configuration/{config.terminal}"


def _get_audited_settings(config: Config) -> dict[str, object]:
    return dict(_flatten_settings(config.model_dump(mode="json", include=_AUDITED_SETTINGS)))


def _flatten_settings(settings: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:  # These lists are unordered, and a set's order differs between runs.
            yield prefix + key, sorted(value) if isinstance(value, list) else value
