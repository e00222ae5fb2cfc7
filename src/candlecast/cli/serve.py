"""`candlecast app`."""

import signal
from typing import Annotated

import typer

from candlecast.extras import import_extra
lazy from candlecast.app.server import serve


def open_app(
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="By default 8642, or else any free one.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Open your watchlist, charts, ranking, portfolio and the tutorials in a browser."""
    for library in ("flask", "waitress"):
        import_extra(library, "app", "The app")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that SIGTERM also ends a running fit.
    serve(port, typer.echo, browser=not no_browser)
