"""`kiosk watch`: the events of a running daemon."""

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config
from kiosk.cli.output import print_diagnostic, print_json, print_line
from kiosk.errors import KioskError

IDLE_WARNING_S = 5.0


def watch_events(
    endpoint: Annotated[
        str | None, typer.Option(help="A terminal's address, instead of a site on this host.")
    ] = None,
    server_key: Annotated[Path | None, typer.Option(help="That terminal's public key file.")] = None,
    secret_key: Annotated[Path | None, typer.Option(help="The subscriber's secret key file.")] = None,
    show_heartbeats: Annotated[bool, typer.Option("--heartbeats", help="Show heartbeats too.")] = False,
    max_decision_count: Annotated[
        int | None, typer.Option("--count", min=1, help="Exit after this many decisions.")
    ] = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the events of a running daemon."""
    from kiosk.events.formatting import format_event
    from kiosk.events.schema import Envelope
    from kiosk.events.subscriber import Subscriber

    zone = None  # with --endpoint, the site's zone is unknown
    if endpoint:
        subscriber = Subscriber(endpoint, server_key=server_key, secret_key=secret_key)
    elif server_key or secret_key:
        raise KioskError("--server-key and --secret-key require --endpoint")
    else:
        settings = load_config(config, overrides)
        subscriber, zone = Subscriber.open(settings), settings.policy.timezone
    decision_count = 0
    with subscriber:
        while decision_count != max_decision_count:
            if not (item := subscriber.receive(IDLE_WARNING_S)):
                print_diagnostic(
                    f"no event received for {IDLE_WARNING_S:.0f} s; is `kiosk run` running? Still listening"
                )
                item = next(iter(subscriber))
            decision_count += item.topic == "decision"
            if item.topic == "heartbeat" and not show_heartbeats:
                continue
            if as_json:
                print_json(item.to_dict() if isinstance(item, Envelope) else asdict(item))
            else:
                event_time = item.time if isinstance(item, Envelope) else datetime.now(UTC)
                print_line(f"{event_time.astimezone(zone):%H:%M:%S %Z}  {item.topic:9}  {format_event(item)}")


def register_commands(app: typer.Typer) -> None:
    app.command("watch")(watch_events)
