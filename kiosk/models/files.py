"""The model files, their checksums, and a site's installation state."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from kiosk.errors import KioskError


@dataclass(frozen=True)
class ModelFile:
    name: str
    size_bytes: int
    sha256: str
    publisher_url: str  # of the directory that has the file, at a fixed commit

    def has_valid_checksum(self, content: bytes | bytearray) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256

    def read(self, directory: Path) -> bytes:
        """Return the installed file's content. The parsers rely on it being exactly the published file."""
        path = directory / self.name
        try:
            with path.open("rb") as file:
                content = file.read(self.size_bytes + 1)
        except OSError as error:
            raise KioskError(
                f"{path}: this site uses the models, but this one cannot be read ({error.strerror}); "
                "run `kiosk models pull`"
            ) from error
        if not self.has_valid_checksum(content):
            raise KioskError(f"{path}: this model is damaged (wrong checksum); run `kiosk models pull`")
        return content


NETWORK = ModelFile(
    "human_face_feat_mbf_s8_v1.espdl",
    3_522_832,
    "0cd2629f7111b821f419531d0d3ff33d81018391fa57039acd1022a4531cfd48",
    "https://raw.githubusercontent.com/espressif/esp-dl/12c0616de145b704e1149c474b9a1e852e631d67"
    "/models/human_face_recognition/models/p4",
)
DETECTOR = ModelFile(
    "yunet_n_dynamic.onnx",
    322_906,
    "104ee26c71d5c270ce79a6b3dced91c91013260d29a6bf18f9296c5b8c4c2b12",
    "https://raw.githubusercontent.com/ShiqiYu/libfacedetection.train"
    "/0047ac24afb1a50a0c6105001c89d1b5b805dbf1/onnx",
)
MODEL_FILES = (DETECTOR, NETWORK)


def get_marker_path(directory: Path) -> Path:
    """Return the file that records an installation. It is beside `directory`, to survive its deletion."""
    directory = directory.absolute()
    return directory.with_name(f"{directory.name}.installed")


def is_installed(directory: Path) -> bool:
    """Return whether the site is meant to run with the models, even if they are damaged or outdated."""
    return get_marker_path(directory).exists() or any(directory.glob("[!.]*"))
