"""The optional learned models: the YuNet detector and the MobileFaceNet embedding network."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from kiosk.models import files

if TYPE_CHECKING:
    from kiosk.models.mobilefacenet import MobileFaceNet
    from kiosk.models.yunet import YuNet


@dataclass(frozen=True, slots=True)
class Models:
    detector: YuNet
    network: MobileFaceNet

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Return None if the models were never installed; raise KioskError if they are missing or damaged."""
        if not files.is_installed(directory):
            return None
        # Imported lazily, so that a site without the models never loads onnxruntime.
        from kiosk.models.mobilefacenet import MobileFaceNet
        from kiosk.models.yunet import YuNet

        return cls(YuNet(files.DETECTOR.read(directory)), MobileFaceNet(files.NETWORK.read(directory)))
