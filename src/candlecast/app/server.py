"""The app's process: one for each data directory."""

import logging
import secrets
import socket
import webbrowser
from collections.abc import Callable
from importlib import import_module
from threading import Thread

from filelock import FileLock, Timeout
from waitress.server import create_server

from candlecast.app.access import LOOPBACK
from candlecast.app.routes import MAX_REQUEST_BYTES, create_application
from candlecast.app.state import Store, get_data_directory
from candlecast.app.workspace import Workspace
from candlecast.errors import SettingsError
from candlecast.messages import Option

_DEFAULT_PORT = 8642


def serve(port: int | None, announce: Callable[[str], None], *, browser: bool) -> None:
    """Serve until Ctrl-C. If the app is already running, only announce and open its address.

    Args:
        port: By default the usual one, or else any free one.
        announce: Receives the message that has the address, with its token.
        browser: Whether to open that address.
    """
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    data_directory = get_data_directory()
    address_path = Store(data_directory).directory / "address"
    try:
        lock = FileLock(address_path.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        address = address_path.read_text(encoding="utf-8") if address_path.exists() else "the address that it prints"
        announce(f"candlecast is already running at {address}")
        if browser and address_path.exists():
            webbrowser.open(address)
        return
    with lock, _open_listener(port) as listener:
        port, token, workspace = listener.getsockname()[1], secrets.token_urlsafe(24), Workspace(data_directory)
        try:
            app = create_application(workspace, port, token)
            server = create_server(app, sockets=[listener], threads=6, max_request_body_size=2 * MAX_REQUEST_BYTES)
            address_path.write_text(address := f"http://{LOOPBACK}:{port}/?token={token}", encoding="utf-8")
            announce(f"candlecast is at {address} for you only. Press Ctrl-C to stop it.")
            Thread(target=_import_libraries, daemon=True).start()
            if browser:
                Thread(target=webbrowser.open, args=(address,), daemon=True).start()
            server.run()
        finally:
            address_path.unlink(missing_ok=True)
            workspace.scheduler.stop()


def _open_listener(port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, _DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _open_listener(0)
        raise SettingsError(t"Port {port} is taken or not allowed. Give another {Option('port')}, or none.") from error


def _import_libraries() -> None:
    """Import the libraries of a first forecast while the user selects a file."""
    for module in ("candlecast.models.auto.model", "exchange_calendars", "scipy.optimize"):
        import_module(module)
