"""The Typer application, its process settings and its error handler."""

import atexit
import errno
import gc
import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from candlecast.cli import commands
from candlecast.cli.options import GroupedHelpCommand
from candlecast.cli.ranking import rank
from candlecast.cli.serve import open_app
from candlecast.errors import CandlecastError
from candlecast.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS: dict[str, Callable[..., None]] = {
    "forecast": commands.forecast,
    "risk": commands.measure_risk,
    "rank": rank,
    "backtest": commands.backtest,
    "ledger": commands.score_ledger,
    "tune": commands.tune,
    "check": commands.check,
    "download": commands.download,
}
for name, command in _COMMANDS.items():
    app.command(name, cls=GroupedHelpCommand, no_args_is_help=True)(command)
app.command("recipes")(commands.print_recipes)
app.command("app")(open_app)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"candlecast {__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Forecast stock and crypto prices, and learn how far to trust the forecast.

    Try: candlecast forecast sample:sp500
    """


def run_application() -> None:
    # Garbage collection of the libraries' objects, during imports and at exit, would take a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # A symbol may be outside the console's encoding.
    log = logging.getLogger("candlecast")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="candlecast")
    except CandlecastError as error:
        _exit_with_error(error.message)
    except OSError as error:  # Typer and Rich handle a closed pipe themselves.
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Otherwise the flush at exit fails again.
        _exit_with_error(
            f"Cannot write {error.filename or 'the output'}: {error.strerror}. Free some space, or write elsewhere."
        )


def _exit_with_error(message: str) -> NoReturn:
    typer.echo("Error: " + "".join(char if char.isprintable() or char == "\n" else "?" for char in message), err=True)
    sys.exit(2)
