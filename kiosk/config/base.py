"""Base types for every section of the configuration."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError


def get_site_directory(context: Any) -> Path:
    """Return the directory of the file being validated, or the working directory if there is no file."""
    return Path(context["file"]).parent if context else Path.cwd()


def _resolve_site_path(path: Path, info: ValidationInfo) -> Path:
    return get_site_directory(info.context) / path


SitePath = Annotated[Path, AfterValidator(_resolve_site_path)]
"""A path that is relative to the configuration file, regardless of the working directory."""


class Section(BaseModel):
    """A frozen group of settings that rejects unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_default=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, raw_settings: Any) -> Any:
        if not isinstance(raw_settings, dict):
            return raw_settings
        for key in raw_settings:
            if key not in cls.model_fields:
                close_matches = get_close_matches(str(key).lower(), cls.model_fields, n=1)
                suggestion = (
                    f"did you mean {close_matches[0]}?"
                    if close_matches
                    else f"use {', '.join(cls.model_fields)}"
                )
                raise PydanticCustomError(
                    "unknown_key", "unknown key; {suggestion}", {"suggestion": suggestion, "key": key}
                )
        # An absent or empty section is still validated, so that its default paths are resolved too.
        empty_sections: dict[str, Any] = {
            name: field.default if isinstance(field.default, Section) else {}
            for name, field in cls.model_fields.items()
            if isinstance(field.annotation, type)
            and issubclass(field.annotation, Section)
            and raw_settings.get(name) is None
        }
        return raw_settings | empty_sections
