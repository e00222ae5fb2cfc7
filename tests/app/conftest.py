import io

import pytest

from candlecast.app.routes import create_application
from candlecast.app.workspace import Workspace

TOKEN = "test-token"


class App:
    """The app on `directory`, with a client that sends the same requests as its pages."""

    def __init__(self, directory, port=8642, token=TOKEN):
        self.directory, self.url = directory, f"http://127.0.0.1:{port}"
        self.workspace = Workspace(directory)
        self.application = create_application(self.workspace, port, token)
        self.client = self.application.test_client()
        self.get("/status", query_string={"token": token})
        self.wait_until_idle()

    def get(self, path, **options):
        return self.client.get(path, base_url=self.url, **options)

    def wait_until_idle(self):
        assert self.workspace.scheduler.wait_until_idle(120)

    def post(self, action, data=None, **fields):
        """Post `action`, wait for its jobs, and return its error."""
        reply = self.client.post(f"/do/{action}", base_url=self.url, data=(data or {}) | fields).json
        self.wait_until_idle()
        return reply.get("error")

    def upload(self, files, action="add", **fields):
        """Upload bytes or tables by file name."""
        uploads = [(io.BytesIO(encode_file(content)), name) for name, content in files.items()]
        return self.post(action, files=uploads, **fields)


def encode_file(content):
    return content if isinstance(content, bytes) else content.to_csv(index=False).encode()


@pytest.fixture
def start_app(tmp_path, monkeypatch):
    """Starts an app on the test's data directory, after stopping the previous one."""
    monkeypatch.setenv("CANDLECAST_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("CANDLECAST_CACHE", str(tmp_path / "cache"))
    apps = []

    def stop_apps():
        while apps:
            apps.pop().workspace.scheduler.stop()

    def start(**options):
        stop_apps()
        apps.append(App(tmp_path / "data", **options))
        return apps[-1]

    yield start
    stop_apps()


@pytest.fixture
def app(start_app):
    """An empty watchlist with the fastest model."""
    app = start_app()
    app.post("update", form="watchlist", models="naive", horizon="3")
    return app
