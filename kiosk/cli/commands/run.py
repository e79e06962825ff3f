"""`kiosk run`: the daemon."""

from typing import Annotated

import typer

from kiosk.cli.options import ConfigOption, SetOption, load_config
from kiosk.runtime.signals import Signals


def start_daemon(
    source: Annotated[
        str | None,
        typer.Option(
            help="camera[:SERIAL], /dev/videoN, a URL, a file or sim:SCENE. Default: daemon.source."
        ),
    ] = None,
    wait_for_subscriber: Annotated[
        bool, typer.Option("--wait-for-subscriber", help="Start only once a subscriber connects.")
    ] = False,
    is_fast: Annotated[
        bool, typer.Option("--fast", help="Play a recording or scene as fast as possible, not in real time.")
    ] = False,
    config: ConfigOption = None,
    overrides: SetOption = None,
) -> None:
    """Recognise visitors and publish decisions. SIGTERM stops it; SIGHUP reloads the configuration."""
    with Signals() as signals:  # before the slow imports, during which SIGHUP would be fatal
        from kiosk.console.supervisor import Supervisor
        from kiosk.daemon.serve import run_daemon

        with Supervisor(config, overrides or ()) as console:
            run_daemon(
                lambda: load_config(config, overrides),
                signals,
                source,
                wait_for_subscriber,
                is_paced=not is_fast,
                apply_config=console.apply_config,
            )


def register_commands(app: typer.Typer) -> None:
    app.command("run")(start_daemon)
