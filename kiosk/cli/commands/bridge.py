"""`kiosk bridge`: deliver grants to a relay, an OSDP panel, an MQTT broker or a webhook."""

from typing import Annotated

import typer

from kiosk.cli.options import ConfigOption, JsonOption, SetOption, load_config, require_extra
from kiosk.cli.output import print_diagnostic, print_json, print_line, print_table

# An option and not a setting, so that it cannot remain in a configuration file after a trial.
ReplaysOption = Annotated[
    bool,
    typer.Option("--act-on-replays", help="Let recordings and the simulator open the door, for a trial."),
]


def run_relay_bridge(
    lock_only: Annotated[bool, typer.Option("--lock", help="Only lock the door, and exit.")] = False,
    act_on_replays: ReplaysOption = False,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
) -> None:
    """Pulse a relay on a GPIO line for each grant."""
    from kiosk.bridges.loop import run_bridge

    with require_extra("gpio"):
        from kiosk.bridges.relay import RelayLine, RelayLink

    config = load_config(config_file, overrides)
    if lock_only:
        RelayLine(config.bridges.relay).close()
    else:
        run_bridge("relay", RelayLink, config, act_on_replays)


def run_osdp_bridge(
    pair_only: Annotated[
        bool, typer.Option("--pair", help="Only let the panel set the key, and save it.")
    ] = False,
    act_on_replays: ReplaysOption = False,
    config_file: ConfigOption = None,
    overrides: SetOption = None,
) -> None:
    """Act as a card reader: send the person's card number to an OSDP panel for each grant."""
    from kiosk.bridges.loop import run_bridge

    with require_extra("osdp"):
        from kiosk.bridges.osdp import OsdpLink
        from kiosk.bridges.reader import pair_reader

    config = load_config(config_file, overrides)
    if pair_only:
        pair_reader(config)
        print_line(f"Paired. The key is in {config.bridges.osdp.key_file}.")
    else:
        run_bridge("osdp", OsdpLink, config, act_on_replays)


def run_mqtt_bridge(
    act_on_replays: ReplaysOption = False, config_file: ConfigOption = None, overrides: SetOption = None
) -> None:
    """Publish grants, other events, presence and health to MQTT, with Home Assistant discovery."""
    from kiosk.bridges.loop import run_bridge

    with require_extra("mqtt"):
        from kiosk.bridges.mqtt import MqttLink

    run_bridge("mqtt", MqttLink, load_config(config_file, overrides), act_on_replays)


def run_webhook_bridge(
    act_on_replays: ReplaysOption = False, config_file: ConfigOption = None, overrides: SetOption = None
) -> None:
    """Post the selected events to a URL, as signed JSON."""
    from kiosk.bridges.loop import run_bridge
    from kiosk.bridges.webhook import WebhookLink

    run_bridge("webhook", WebhookLink, load_config(config_file, overrides), act_on_replays)


def show_status(
    config_file: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False
) -> None:
    """Show each bridge's health. Exits 1 unless all that have run are ready."""
    from kiosk.bridges.health import BridgeState, read_health

    health_records = read_health(load_config(config_file, overrides))
    if not health_records:
        print_diagnostic("no bridge has run for this terminal")
    elif as_json:
        for health in health_records:
            print_json(health.model_dump(mode="json"))
    else:
        columns = ("bridge", "state", "delivered", "dropped", "detail")
        print_table(columns, ([getattr(health, column) for column in columns] for health in health_records))
    if {health.state for health in health_records} != {BridgeState.READY}:
        raise typer.Exit(1)


def register_commands(app: typer.Typer) -> None:
    bridge_app = typer.Typer(
        help="Deliver grants to a lock, a panel, a broker or a URL.", no_args_is_help=True
    )
    bridge_app.command("relay")(run_relay_bridge)
    bridge_app.command("osdp")(run_osdp_bridge)
    bridge_app.command("mqtt")(run_mqtt_bridge)
    bridge_app.command("webhook")(run_webhook_bridge)
    bridge_app.command("status")(show_status)
    app.add_typer(bridge_app, name="bridge")
