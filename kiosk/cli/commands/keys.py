"""`kiosk keys`: CURVE keys for events over the network."""

from pathlib import Path
from typing import Annotated

import typer

from kiosk.cli.options import JsonOption
from kiosk.cli.output import print_json, print_line


def generate_keys(
    name: Annotated[str, typer.Argument(help="The key pair's name: a terminal or a subscriber.")],
    output_directory: Annotated[Path, typer.Option("--out", help="The output directory.")] = Path(),
    as_json: JsonOption = False,
) -> None:
    """Create a CURVE key pair: the public NAME.key and the secret NAME.key_secret."""
    from kiosk.events.keys import create_key_pair

    public_path, secret_path = create_key_pair(output_directory, name)
    if as_json:
        print_json({"public": public_path, "secret": secret_path})
    else:
        print_line(f"{public_path}  the public key: copy it to the peer")
        print_line(f"{secret_path}  the secret key: keep it on this host")


def register_commands(app: typer.Typer) -> None:
    keys_app = typer.Typer(help="Keys for events over the network.", no_args_is_help=True)
    keys_app.command("new")(generate_keys)
    app.add_typer(keys_app, name="keys")
