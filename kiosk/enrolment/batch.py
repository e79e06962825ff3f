"""Enrolment of one person from several sources, or from the camera, with a report for each source."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from kiosk.config import Config
from kiosk.enrolment.candidates import Candidate, collect_candidates
from kiosk.enrolment.enroller import Enroller
from kiosk.enrolment.plan import EnrolmentReport, Photo, RefusalError, RequestItem
from kiosk.errors import KioskError
from kiosk.frames import Frame, ImageInput
from kiosk.runtime.redaction import redact_urls
from kiosk.sources import is_recording_directory, open_source
from kiosk.sources.photo_files import list_photos
from kiosk.sources.stills import PHOTO_SUFFIXES, load_frame, read_photo
from kiosk.store import Store, StoreError


def create_source_items(
    enroller: Enroller,
    config: Config,
    person_id: str,
    sources: Sequence[ImageInput],
    details: Mapping[str, Any],
    show_hint: Callable[[str], None],
) -> list[RequestItem]:
    """Return an item for each photo, frame or recording of `sources`. An unreadable one raises KioskError."""

    def find_candidates(source: str) -> list[Candidate]:
        if "://" not in source and Path(source).suffix.lower() in PHOTO_SUFFIXES:
            return enroller.get_still_candidates(person_id, read_photo(Path(source)))
        with open_source(source, config.camera) as frames:
            return collect_candidates(frames, enroller.detector, show_hint, is_live=frames.is_live)

    items = []
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str | PathLike):
            find_face = partial(enroller.get_still_candidates, person_id, load_frame(source))
            items.append(_create_item(f"image {number}", details, find_face))
            continue
        text = fspath(source)
        items += [
            RequestItem(name, details, photo=Photo(name, partial(read_photo, name)), is_from_directory=True)
            for name in _list_directory_photos(Path(text), show_hint)
        ] or [_create_item(redact_urls(text), details, partial(find_candidates, text))]
    return items


def create_live_item(
    enroller: Enroller, frames: Iterable[Frame], details: Mapping[str, Any], show_hint: Callable[[str], None]
) -> RequestItem:
    find_candidates = partial(collect_candidates, frames, enroller.detector, show_hint, is_live=True)
    return _create_item("camera", details, find_candidates)


def enrol_live(
    enroller: Enroller,
    person_id: str,
    frames: Iterable[Frame],
    details: Mapping[str, Any],
    show_hint: Callable[[str], None],
) -> EnrolmentReport:
    """Enrol one person from the camera's `frames`, guiding them through `show_hint`."""
    return enroller.enrol_items(person_id, [create_live_item(enroller, frames, details, show_hint)]).reports[
        0
    ]


@contextmanager
def apply_narrowing_on_error(
    store: Store, person_id: str, details: Mapping[str, Any], note: str
) -> Iterator[None]:
    """If the block raises KioskError, apply the `details` that narrow access, and add them to its message."""
    try:
        yield
    except StoreError:
        raise
    except KioskError as error:
        if not details or not store.people.get(person_id):
            raise
        result = store.people.apply_changes(person_id, details, errors={"source": str(error)}, note=note)
        raise KioskError(result.describe_errors()) from None


def _create_item(
    source: str, details: Mapping[str, Any], find_candidates: Callable[[], list[Candidate]]
) -> RequestItem:
    try:
        return RequestItem(source, details, candidates=find_candidates())
    except RefusalError as refusal:
        return RequestItem(source, details, refusal=refusal)


def _list_directory_photos(directory: Path, show_message: Callable[[str], None]) -> list[str]:
    """Return the photos in `directory`, or nothing if it is a recording or no directory."""
    if not directory.is_dir() or is_recording_directory(directory):
        return []
    listing = list_photos(directory, "")
    if listing.entries[0].error_message:
        return []
    for message in listing.skip_messages:
        show_message(message)
    return [str(entry.path) for entry in listing.entries]
