"""Install the models from their publishers or from a directory."""

from collections.abc import Callable, Iterator
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from kiosk.errors import KioskError
from kiosk.models import files
from kiosk.models.files import ModelFile
from kiosk.runtime.files import write_atomically

TIMEOUT_S = 5.0
TOTAL_BYTES = sum(file.size_bytes for file in files.MODEL_FILES)
_CHUNK_BYTES = 1 << 18


def pull_models(
    directory: Path, source_directory: Path | None = None, on_progress: Callable[[int], None] = lambda _: None
) -> None:
    """Install the missing or damaged models in `directory`, calling `on_progress` with each chunk's size.

    Nothing is written until every file has been fetched and its checksum verified.
    """
    contents = {}
    for file in files.MODEL_FILES:
        try:
            on_progress(len(file.read(directory)))
        except KioskError:
            contents[file.name] = _fetch_file(file, source_directory, on_progress)
    if not directory.is_dir():
        directory.mkdir(parents=True)
        directory.chmod(0o755)  # The daemon may run as another user, and the models are public.
    for name, content in contents.items():
        _write_file(directory / name, content)
    _write_file(
        files.get_marker_path(directory),
        b"The models were installed. To run without them, delete them and this file.\n",
    )


def _fetch_file(file: ModelFile, source_directory: Path | None, on_progress: Callable[[int], None]) -> bytes:
    origin = f"{file.publisher_url}/{file.name}" if source_directory is None else source_directory / file.name
    content = bytearray()
    try:
        for chunk in _read_chunks(origin, file.size_bytes):
            content += chunk
            on_progress(len(chunk))
    except (OSError, EOFError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        hint = "" if source_directory else "; with no network, use `kiosk models pull --from DIR`"
        raise KioskError(f"{origin}: cannot be read ({cause}){hint}") from error
    if not file.has_valid_checksum(content):
        raise KioskError(f"{origin}: not the published file (wrong checksum); nothing was installed")
    return bytes(content)


def _read_chunks(origin: str | Path, limit_bytes: int) -> Iterator[bytes]:
    """Yield the content of `origin`; raise KioskError as soon as it exceeds `limit_bytes`."""
    with origin.open("rb") if isinstance(origin, Path) else urlopen(origin, timeout=TIMEOUT_S) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            limit_bytes -= len(chunk)
            if limit_bytes < 0:
                raise KioskError(f"{origin}: larger than the published file; nothing was installed")
            yield chunk


def _write_file(path: Path, content: bytes) -> None:
    with write_atomically(path, replace=True, mode=0o644) as temporary_path:
        temporary_path.write_bytes(content)
