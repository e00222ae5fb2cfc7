"""The app's URLs."""

import io
import secrets
from functools import cache
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, request, send_file
from plotly.offline import get_plotlyjs

from candlecast import report
from candlecast.app import views
from candlecast.app.access import restrict_access
from candlecast.app.actions import perform_action
from candlecast.app.forms import format_option
from candlecast.app.state import MAX_MEGABYTES, TOO_LARGE_MESSAGE
from candlecast.app.workspace import Workspace
from candlecast.errors import CandlecastError

MAX_REQUEST_BYTES = (MAX_MEGABYTES + 1) * 2**20  # with room for the form around the files
_ASSET_DIRECTORIES = Path(__file__).parent / "static", Path(report.__file__).parent / "templates" / "assets"
# Not `mimetypes`: it reads the Windows registry, which may declare .js as plain text, and `nosniff` then blocks it.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_get_plotly_script = cache(get_plotlyjs)


def create_application(workspace: Workspace, port: int, token: str) -> Flask:
    """Return the WSGI application for `workspace`, which requires `token`."""
    app = Flask(__name__, static_folder=None)
    app.config |= {"MAX_CONTENT_LENGTH": MAX_REQUEST_BYTES, "MAX_FORM_PARTS": 25_000}
    restrict_access(app, port, token, workspace.store.directory / "cookie-secret")
    assets = {path.name: path for directory in _ASSET_DIRECTORIES for path in directory.iterdir()}
    instance_id = secrets.token_hex(4)

    def get_version() -> str:
        return f"{instance_id}.{workspace.scheduler.version}"

    @app.get("/", defaults={"name": "watchlist"})
    @app.get(f"/<any({', '.join(views.PAGES)}):name>")
    def get_page(name: str) -> str:
        with workspace.lock:
            return views.render_page(workspace, name, request.args, get_version())

    @app.get("/evidence")
    def get_evidence() -> str:
        return views.forecast.render_evidence(workspace, request.args.get("symbol", ""))

    @app.get("/status")
    def get_status() -> dict[str, Any]:
        workspace.refresh_tickers(only_if_outdated=True)
        version, execution = get_version(), workspace.scheduler.execution
        return {"version": version, "is_busy": bool(execution), "markup": views.render_progress(execution)}

    @app.post("/do/<action>")
    def post_action(action: str) -> dict[str, str]:
        """A refusal is a message for the page to show, so its status is 200."""
        uploads = [(file.filename or "", file.stream) for file in request.files.getlist("files")]
        try:
            perform_action(workspace, action, request.form.to_dict(), uploads)
        except CandlecastError as error:
            return {"error": error.message.render(format_option)}
        except OSError as error:
            return {"error": f"The app cannot keep a copy: {error.strerror}. Free some space."}
        return {}

    @app.get("/download/<name>")
    def get_download(name: str) -> Response:
        with workspace.lock:
            output = views.find_output(workspace, request.args.get("job", ""), request.args.get("symbol"))
        if not output or name not in output.invocation.list_downloads():
            abort(404, "That result has been replaced. Reload the app's page.")
        content = io.BytesIO(output.invocation.read_download(name, output.result))
        return send_file(content, "application/octet-stream", as_attachment=True, download_name=name)

    @app.get("/static/plotly.js")
    def get_plotly() -> Response:
        return Response(_get_plotly_script(), mimetype=_MEDIA_TYPES[".js"], headers={"Cache-Control": "max-age=3600"})

    @app.get("/static/<name>")
    def get_asset(name: str) -> Response:
        path = assets.get(name) or abort(404)
        return send_file(path, _MEDIA_TYPES[path.suffix])

    @app.errorhandler(413)
    def reject_large_request(_: Exception) -> tuple[dict[str, str], int]:
        return {"error": TOO_LARGE_MESSAGE}, 413

    return app
