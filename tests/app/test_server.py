"""Whom the app answers, what it takes in, and what it stores."""

import gzip
import html
import mimetypes
import os
import re
import shutil
import socket
import stat
import subprocess
import sys
import zipfile
from pathlib import Path
from threading import Event
from urllib.request import urlopen

import pytest

from candlecast.app import routes, server
from candlecast.app.scheduler import Job
from candlecast.errors import ProviderError, SettingsError
from tests.app.conftest import TOKEN
from tests.markets import market

PRICES = market(120, freq="B")


def get_text(app, path="/"):
    return html.unescape(app.get(path).text)


def list_symbols(app):
    return list(app.workspace.library.selection.prices)


@pytest.mark.parametrize("path", ["/", "/portfolio", "/status", "/static/main.js", "/?token=wrong", "/?token=é", "/x"])
def test_request_without_token_gets_403_page(app, path):
    response = app.application.test_client().get(path, base_url=app.url)
    assert response.status_code == 403
    assert "candlecast app" in response.text
    assert TOKEN not in response.text
    assert "Set-Cookie" not in response.headers


def test_token_sets_cookie_that_survives_restart(app, start_app):
    client = app.application.test_client()
    assert client.post("/do/add", base_url=app.url, data={"tickers": "sample:sp500"}).status_code == 403
    cookie = client.get(f"/?token={TOKEN}", base_url=app.url).headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=Lax" in cookie
    assert TOKEN not in cookie
    client.application = start_app(token="another").application
    assert client.get("/", base_url=app.url).status_code == 200
    assert client.application.test_client().get(f"/?token={TOKEN}", base_url=app.url).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [{"Host": "other.invalid:8642"}, {"Host": "127.0.0.1:1"}, {"Origin": "http://other.invalid"}, {"Origin": "null"}],
)
def test_foreign_host_and_origin_are_rejected(app, headers):
    assert app.get(f"/?token={TOKEN}", headers=headers).status_code == 403
    response = app.client.post("/do/add", base_url=app.url, data={"tickers": "sample:sp500"}, headers=headers)
    assert response.status_code == 403
    assert not app.workspace.state.sources


def test_media_types_ignore_system_registry(app, monkeypatch):
    monkeypatch.setattr(mimetypes, "guess_type", lambda *_, **__: ("text/plain", None))
    for name, expected in {"main.js": "text/javascript", "page.css": "text/css", "icon.svg": "image/svg+xml"}.items():
        with app.get(f"/static/{name}") as response:
            assert response.mimetype == expected


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_state_directory_is_private(start_app, tmp_path):
    (directory := tmp_path / "data" / "workspace").mkdir(0o755, parents=True)
    start_app().upload({"AAA.csv": PRICES[:5]})
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert list(directory.parent.iterdir()) == [directory]


def test_listener_uses_loopback_and_reports_taken_port():
    with server._open_listener(0) as taken:
        host, port = taken.getsockname()
        assert (host, taken.family) == ("127.0.0.1", socket.AF_INET)
        with pytest.raises(SettingsError, match=f"Port {port} is taken"):
            server._open_listener(port)


def test_command_prints_token_once_and_second_start_repeats_address(start_app):
    command, announcements = [sys.executable, "-m", "candlecast", "app", "--port", "0", "--no-browser"], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/\?token=([\w-]{32})", process.stdout.readline())
            with urlopen(address[0]) as response:
                assert b"drop price files" in response.read()
            server.serve(None, announcements.append, browser=False)
        finally:
            process.terminate()
        assert address[1] not in process.stdout.read()
    assert process.returncode == 0
    assert announcements == [f"candlecast is already running at {address[0]}"]


def test_form_text_is_never_opened_as_file(app, tmp_path, monkeypatch):
    requested = []

    def fetch_quotes(provider, symbol, spec):
        requested.append(f"{provider}:{symbol}")
        raise ProviderError("Offline.")

    monkeypatch.setattr("candlecast.data.reading.fetch_quotes", fetch_quotes)
    monkeypatch.chdir(tmp_path)
    for name in ("mine.csv", "yahoo:MINE"):
        PRICES.to_csv(name, index=False)
    for text in (str(tmp_path / "mine.csv"), "./mine.csv", "../x", "*.csv", "~", "yahoo:../x", "MINE", "C:\\x"):
        assert "is not a ticker" in app.post("add", tickers=text)
    app.post("add", tickers="mine.csv, btc/usdt ^gspc")
    assert requested == ["yahoo:MINE.CSV", "binance:BTC/USDT", "yahoo:^GSPC"]
    app.upload({"AAA.csv": PRICES})
    app.post("update", form="source:AAA.csv", events="mine.csv")
    assert app.workspace.library.readings["AAA.csv"].form.values == {}
    app.post("run", form="portfolio", fx="mine.csv")
    assert "choose one from the list" in get_text(app, "/portfolio")
    assert app.get("/download/mine.csv?job=1d").status_code == 404


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (gzip.compress(PRICES.to_csv().encode())[:900], "damaged"), (bytes(range(256)) * 9, "bad.csv")],
    ids=["empty", "truncated", "binary"],
)
def test_damaged_upload_is_reported_without_its_path(app, content, cause):
    app.upload({"bad.csv": content, "good.csv": PRICES[:5]})
    assert cause in (text := get_text(app))
    assert str(app.directory) not in text
    assert list_symbols(app) == ["good"]


def test_jump_remedy_applies_to_its_file(app):
    halved = PRICES.assign(Close=PRICES["Close"] / (1 + (PRICES.index >= 70)))[["Date", "Close"]]
    app.upload({"X.csv": halved, "Y.csv": halved})
    button = f'name="jumps" value="{halved["Date"][70]:%Y-%m-%d}=real">'
    assert get_text(app).count(button) == 2
    app.post("update", form="source:X.csv", jumps=f"{halved['Date'][70]:%Y-%m-%d}=real")
    assert get_text(app).count(button) == 1


def test_oversized_upload_is_rejected_and_deleted(start_app, monkeypatch):
    monkeypatch.setattr(routes, "MAX_REQUEST_BYTES", 2**21)
    monkeypatch.setattr("candlecast.app.state.MAX_MEGABYTES", 1)
    app = start_app()
    for size in (2**20 + 1, 2**22):
        assert "MB of files in all" in app.upload({"huge.csv": b"1" * size})
    assert not list(app.directory.rglob("huge.csv"))


def test_file_names_are_sanitized_and_escaped(app):
    for name in ("..", "x" * 300 + ".csv"):
        assert "Rename the file" in app.upload({name: PRICES})
    app.upload(dict.fromkeys(["../../up.csv", "<img src=x onerror=alert(1)>.csv", "{{7*7}} 株.csv"], PRICES))
    assert list_symbols(app) == ["up", "<img src=x onerror=alert(1)>", "{{7*7}} 株"]
    assert len(list(app.directory.glob("workspace/uploads/*/*.csv"))) == 3
    for path in ("/", "/data", "/portfolio", "/tutorials", "/forecast?symbol=<img src=x onerror=alert(1)>"):
        assert "<img src=x" not in app.get(path).text
        assert "&lt;img src=x" in app.get(path).text


def test_parts_of_one_symbol_are_joined(app):
    app.upload({"2023.csv": PRICES[:60].assign(Symbol="AAA"), "2024.csv": PRICES[60:].assign(Symbol="AAA")})
    assert app.workspace.library.selection.prices["AAA"].close == pytest.approx(PRICES["Close"].tolist())


def test_crashed_job_is_reported_and_later_jobs_run(app):
    release = Event()
    app.workspace.request_job(Job("crash", 1, "Waiting", lambda: release.wait() / 0))
    assert "Waiting" in app.get("/status").json["markup"]
    release.set()
    app.upload({"AAA.csv": PRICES})
    assert "ZeroDivisionError" in str(app.workspace.scheduler.failures["crash"].value)
    assert "backtest:1d" in app.workspace.scheduler.results


def test_state_survives_restart(app, start_app):
    app.upload({"AAA.csv": PRICES})
    app.post("update", form="source:AAA.csv", start="1 March 2024")
    app.post("update", form="symbol:AAA", stop="-3%")
    app.post("update", {"symbol.0": "AAA", "amount.0": "1234"}, form="holdings")
    restarted = start_app()
    assert str(restarted.workspace.library.selection.prices["AAA"].times[0].date()) == "2024-03-01"
    assert 'value="-3%"' in get_text(restarted, "/forecast?symbol=AAA")
    assert "1,234.00" in get_text(restarted, "/portfolio")


@pytest.mark.parametrize(("index", "cause"), [('{"format": 3}', "newer candlecast"), ("{", "cannot be read")])
def test_newer_or_damaged_files_are_preserved(start_app, tmp_path, index, cause):
    (path := tmp_path / "data" / "watchlist.zip").parent.mkdir()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("watchlist.json", index)
    content = path.read_bytes()
    assert cause in get_text(start_app())
    (state_path := path.parent / "workspace" / "state.json").write_text(index)
    with pytest.raises(SettingsError, match=cause):
        start_app()
    assert (path.read_bytes(), state_path.read_text()) == (content, index)


def test_format_1_watchlist_opens(start_app, tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "watchlist-format-1.zip", tmp_path / "data" / "watchlist.zip")
    app = start_app()
    prices = app.workspace.library.selection.prices
    assert list(prices) == ["AAA", "sp500"]
    assert list(prices["AAA"].close) == [100 + day % 7 for day in range(5, 60)]
    text = get_text(app)
    assert "Touch -5%" in text
    assert "Touch +5%" in text
    assert 'name="horizon" aria-label="Horizon" value="5"' in text
    assert "Start date: 2018-01-08" in get_text(app, "/forecast?symbol=sp500")
