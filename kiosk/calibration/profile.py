"""The calibration profile: the record in a calibration file, and its loading."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from kiosk.errors import KioskError
from kiosk.features.templates import NETWORK_KEY
from kiosk.gallery.fusion import Fusion, ProfileRecord

SHIPPED_PROFILE_DIRECTORY = Path(__file__).parent / "profiles"
# The extractors that every version 1 file was fitted to.
_VERSION_1_EXTRACTORS = {
    "gradients": "gradients(smoothing=0.5, max_shift=3)/4",
    "gradients-detail": "gradients(smoothing=0.7, max_shift=3)/4",
    "gradients-depth": "gradients(smoothing=1.0, max_shift=1)/4",
    "hmm2d": "hmm2d(level=2)/4",
    "hmm2d-depth": "hmm2d(level=3)/4",
    "lbp": "lbp/4",
    "lbp-depth": "lbp/4",
}


class CalibrationProfile(ProfileRecord):
    version: Literal[2] = 2
    scheme: str
    pairings: Mapping[str, Fusion]  # by `get_pairing_name`
    # The lowest false accept rate that the profile's sample supports.
    least_stranger_rate: Annotated[float, Field(ge=0, lt=1)] = 0.0

    @model_validator(mode="before")
    @classmethod
    def _migrate_version_1(cls, content: Any) -> Any:
        """Add the extractor ids, which version 1 did not record. Leave invalid content to validation."""
        match content:
            case {"version": 1, "pairings": dict(pairings)}:
                return content | {
                    "version": 2,
                    "pairings": {
                        name: _add_version_1_extractors(name, fusion) for name, fusion in pairings.items()
                    },
                }
        return content

    @model_validator(mode="after")
    def _validate_pairings(self) -> Self:
        for name, fusion in self.pairings.items():
            gallery_sizes = [tail.people for tail in fusion.tails]
            has_weights = any(weight.share for weight in fusion.weights.values())
            if not gallery_sizes or gallery_sizes != sorted(gallery_sizes) or not has_weights:
                raise ValueError(f"pairing {name} needs a nonzero weight, and tails in order of size")
        return self


def read_profile(path: Path) -> CalibrationProfile:
    try:
        return CalibrationProfile.model_validate_json(path.read_bytes())
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join(map(str, first_error["loc"]))
        raise KioskError(f"{path}: not a valid calibration file ({key_path}: {first_error['msg']})") from None


def load_profile(scheme: str, site_path: Path | None = None) -> CalibrationProfile:
    """Return the shipped profile of `scheme`, with the pairings in the file `site_path` overriding it.

    A pairing that was fitted to other extractors is not applied; `get_profile_warning` reports it.
    """
    shipped_profile = read_profile(SHIPPED_PROFILE_DIRECTORY / f"{scheme}.json")
    if site_path is None:
        return shipped_profile
    site_profile = read_profile(site_path)
    if site_profile.scheme != scheme:
        raise KioskError(
            f"{site_path}: made for the scheme {site_profile.scheme!r}, but recognition.scheme is {scheme!r}"
        )
    pairings = dict(shipped_profile.pairings)
    for name, fusion in site_profile.pairings.items():
        if name in pairings and fusion.extractors != pairings[name].extractors:
            continue
        if name not in pairings or set(fusion.weights) != set(pairings[name].weights):
            raise KioskError(
                f"{site_path}: pairing {name} does not fit the scheme {scheme!r}; run kiosk calibrate again"
            )
        pairings[name] = fusion
    return site_profile.model_copy(update={"pairings": pairings})


def get_profile_warning(profile: CalibrationProfile, site_path: Path | None) -> str | None:
    """Return a warning if `profile`, as loaded, omits pairings of the file `site_path`."""
    site_pairings = read_profile(site_path).pairings if site_path else {}
    if names := [name for name, fusion in site_pairings.items() if profile.pairings[name] != fusion]:
        return (
            f"{site_path}: fitted to other feature extractors, so the shipped calibration is used for "
            f"{', '.join(names)}; run `kiosk calibrate` again"
        )
    return None


def _add_version_1_extractors(pairing_name: str, fusion: Any) -> Any:
    match fusion:
        case {"weights": dict(weights)}:
            extractors = {name: _VERSION_1_EXTRACTORS.get(name, name) for name in weights}
            network = {NETWORK_KEY: "dlib-resnet"} if pairing_name.endswith("+network") else {}
            return fusion | {"extractors": extractors | network}
    return fusion
