"""Who may use the app: a browser on this computer that has presented the token, on the app's own pages."""

import secrets
from datetime import timedelta
from pathlib import Path

from flask import Flask, Response, request, session

from candlecast.app.views.rendering import render_template
from candlecast.atomic import replace_file

LOOPBACK = "127.0.0.1"
_SECRET_BYTES = 32
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' data: blob:; script-src 'self' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def restrict_access(app: Flask, port: int, token: str, secret_path: Path) -> None:
    """Answer 403 to a request that has neither `token` in its query nor the cookie that such a request sets.

    Args:
        app: The application to protect.
        port: Its port, which the Host header must name.
        token: The value of the `token` parameter.
        secret_path: The key that signs the cookie. It is created once, so that an open page survives a restart.
    """
    if not secret_path.exists():
        with replace_file(secret_path) as path:
            path.write_bytes(secrets.token_bytes(_SECRET_BYTES))
    app.secret_key = secret_path.read_bytes()
    app.config |= {
        "SESSION_COOKIE_NAME": f"candlecast-{port}",  # Browsers share cookies between the ports of a host.
        "SESSION_COOKIE_SAMESITE": "Lax",
        "SESSION_REFRESH_EACH_REQUEST": False,
        "PERMANENT_SESSION_LIFETIME": timedelta(days=30),
    }
    hosts = {f"{name}:{port}".removesuffix(":80") for name in (LOOPBACK, "localhost")}

    @app.before_request
    def check_access() -> tuple[str, int] | None:
        # Any web page can send requests to this address, or point a name of its own at it.
        host = request.headers.get("Host")
        is_own_page = host in hosts and request.headers.get("Origin", f"http://{host}") == f"http://{host}"
        if is_own_page and secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            session.permanent = session["has_token"] = True
        return None if is_own_page and session.get("has_token") else (render_template("forbidden.html"), 403)

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response
