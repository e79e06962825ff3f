"""The `kiosk` command."""

import atexit
import gc
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from kiosk.cli import commands, output
from kiosk.errors import KioskError
from kiosk.runtime.logs import configure_logging
from kiosk.runtime.redaction import redact_urls
from kiosk.runtime.signals import unwind_on_termination


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"kiosk {version('kiosk')}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Face recognition for doors from an RGB-D camera."""


class _RootGroup(TyperGroup):
    def invoke(self, context: Any) -> Any:
        try:
            return super().invoke(context)
        except typer.TyperException as error:  # A usage error quotes the argument, which may be a URL.
            error.message = redact_urls(error.message)
            raise


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_RootGroup,
        callback=_handle_global_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register_commands(app)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Exit status: 0 success, 1 a failed item or check, 2 invalid usage or input."""
    # The matrices are small: on a busy machine, BLAS threads spin and make a command several times slower.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # Collecting the vision libraries' objects would only delay the exit.
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the locale cannot encode must not abort a command.
        sys.stdout.reconfigure(errors="backslashreplace")
    configure_logging()
    try:
        with unwind_on_termination():
            build_app()(args=arguments, prog_name="kiosk")
    except KeyboardInterrupt:  # while the commands are imported; afterwards, typer does the same
        sys.exit(130)
    except KioskError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _exit_with_error(message: str) -> NoReturn:
    output.print_diagnostic(f"error: {redact_urls(message)}")
    sys.exit(2)
