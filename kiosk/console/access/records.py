"""Small owner-only JSON files, in the store's directory."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from kiosk.errors import KioskError
from kiosk.runtime.files import write_atomically


class RecordFile(BaseModel):
    version: Literal[1] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError as error:
            if error.errors()[0]["loc"] == ("version",):
                raise KioskError(f"{path}: was written by a newer kiosk; upgrade this one") from None
            raise KioskError(f"{path}: is corrupt; remove it") from None

    def write(self, path: Path) -> None:
        with write_atomically(path, replace=True, owner_of=path.parent) as temporary_path:
            temporary_path.write_text(self.model_dump_json(indent=2))
