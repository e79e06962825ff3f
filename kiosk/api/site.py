"""`Site`: one object for everything that an operator does."""

import warnings
from collections.abc import Generator, Iterable, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

from kiosk.api.people import PeopleOperations
from kiosk.config import CONFIG_FILE_NAME, Config, load_config
from kiosk.decisions import Decision
from kiosk.errors import KioskError
from kiosk.site import create_site
from kiosk.store import Store
from kiosk.store.fleet import Role

if TYPE_CHECKING:
    from collections.abc import Callable

    from kiosk.events.schema import DecisionEvent
    from kiosk.frames import Frame, ImageInput
    from kiosk.sources import Source
    from kiosk.store.lockdown import Lockdown


class Site(PeopleOperations):
    """A site's configuration and open store. Use it from one thread at a time; a daemon may be running."""

    @classmethod
    def create(cls, directory: str | PathLike[str], *, offline: bool = False, exist_ok: bool = False) -> Self:
        """Create a site and open it. Unless `offline`, download the models, and warn if that fails.

        With `exist_ok`, a site that is already there is opened.
        """
        config_file = Path(directory, CONFIG_FILE_NAME)
        if not (exist_ok and config_file.exists() and load_config(config_file).store.path.exists()):
            create_site(Path(directory))
        site = cls.open(config_file)
        if not offline:
            try:
                site.pull_models()
            except (KioskError, OSError) as error:
                warnings.warn(f"the models were not installed, so photos match poorly: {error}", stacklevel=2)
        return site

    @classmethod
    def open(cls, path: Config | str | PathLike[str] | None = None, overrides: Sequence[str] = ()) -> Self:
        """Open a site's directory or configuration file. `overrides` are like `--set dotted.key=value`."""
        config = (
            path if isinstance(path, Config) else load_config(None if path is None else Path(path), overrides)
        )
        return cls(config, Store.open(config))

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def pull_models(
        self,
        source_directory: str | PathLike[str] | None = None,
        on_progress: Callable[[int], None] = lambda _: None,
    ) -> None:
        """Install the models from their publishers or `source_directory`. `on_progress` gets byte counts."""
        from kiosk.models import install

        install.pull_models(
            self.config.models, Path(source_directory) if source_directory else None, on_progress
        )
        vars(self).pop("recognizer", None)  # the next one loads the models

    def identify_person(self, image: ImageInput, *, scores: bool = False) -> Decision:
        """Decide on the nearest person in a still. Without depth, `person` is set but not granted."""
        return self.recognizer.identify(image, scores)

    def open_source(self, source: str | PathLike[str]) -> Source:
        """Open a camera, stream, video, recording or simulated scene, with the site's camera settings."""
        from kiosk.sources import open_source

        return open_source(source if isinstance(source, str) else Path(source), self.config.camera)

    def iter_decisions(self, source: str | PathLike[str] | Iterable[Frame]) -> Generator[Decision]:
        """Yield one decision for each visit, under the current policy. Nothing is published or audited."""
        from kiosk.recognizer import Recognizer

        recognizer = Recognizer(self.config, self.store)  # each stream has its own tracks and clock
        with (
            self.open_source(source) if isinstance(source, str | PathLike) else nullcontext(source) as frames
        ):
            for frame in frames:
                yield from (result for result in recognizer.step(frame) if isinstance(result, Decision))
        yield from (result for result in recognizer.finish() if isinstance(result, Decision))

    def unlock_door(self, *, reason: str = "", override_lockdown: bool = False) -> DecisionEvent:
        """Make the running daemon publish one grant, and return it. Raise KioskError if it does not."""
        from kiosk.door import unlock_door

        return unlock_door(
            self.config, reason=reason, actor=self.store.audit.actor, override_lockdown=override_lockdown
        )

    def start_lockdown(self, *, reason: str = "", fleet: bool = False) -> bool:
        """Deny everyone at this door, or at every door of the `fleet`. Return False if it already does."""
        return self.store.lockdown.start(reason, fleet=fleet)

    def release_lockdown(self, *, reason: str = "", fleet: bool = False) -> bool:
        """End this door's lockdown, or the `fleet`'s. Return False if there was none."""
        return self.store.lockdown.release(reason, fleet=fleet)

    def get_lockdown(self) -> Lockdown | None:
        return self.store.lockdown.get_active()

    def list_unconfirmed_doors(self) -> list[str]:
        """At a fleet's administering site, wait up to 5 s, and return the doors that still lack a change."""
        if self.store.fleet.role is not Role.ADMIN:
            return []
        from kiosk.fleet.confirmation import wait_for_doors

        return [door.door for door in wait_for_doors(self.config, self.store) if not door.confirmed]
