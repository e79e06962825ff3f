"""The settings of an evaluation: a site's if a configuration is found, otherwise the defaults."""

from collections.abc import Sequence
from pathlib import Path

from kiosk.config import Config, find_config_file, load_config
from kiosk.config.schema import RecognitionConfig
from kiosk.errors import KioskError
from kiosk.models import Models


def load_settings_and_models(
    config_file: Path | None, overrides: Sequence[str], models_directory: Path | None
) -> tuple[RecognitionConfig, Models | None]:
    config = load_config(config_file, overrides) if overrides or _has_config_file(config_file) else None
    if models_directory is None:
        return (config.recognition, Models.load(config.models)) if config else (Config().recognition, None)
    if not (models := Models.load(models_directory)):
        raise KioskError(
            f"--models {models_directory}: does not contain the models; `kiosk models pull` installs them"
        )
    return (config or Config()).recognition, models


def override_scheme(settings: RecognitionConfig, scheme: str) -> RecognitionConfig:
    """Return `settings` for `scheme`. A site's calibration applies only to the site's own scheme."""
    if scheme == settings.scheme:
        return settings
    return settings.model_copy(update={"scheme": scheme, "calibration": None})


def _has_config_file(config_file: Path | None) -> bool:
    try:
        find_config_file(config_file)
    except KioskError:
        return False
    return True
