"""Exchange rates from files, and from a loopback mock of the ECB."""

import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.data import fx
from candlecast.data.providers import base, ecb
from candlecast.errors import DataError, ProviderError
from candlecast.specs.source import SourceSpec
from tests.markets import market

DATES = pd.bdate_range(end="2024-06-28", periods=60, name="Date")
USD, JPY = (level * np.exp(np.random.default_rng(level).normal(0, 0.005, 60).cumsum()) for level in (1, 160))


def build_ecb_archive():
    rows = [f"{day:%Y-%m-%d},{usd},{jpy},N/A,\n" for day, usd, jpy in zip(DATES, USD, JPY, strict=True)]
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("eurofxref-hist.csv", "Date,USD,JPY,CYP,\n" + "".join(rows[::-1]))
    return buffer.getvalue()


def read_yen_rates(source, base_currency="USD"):
    calendar = cc.read(market(60))["prices"].calendar
    return fx.read_rates(source, ["JPY"], base_currency, calendar, SourceSpec())["JPY"]


@pytest.fixture
def responses(monkeypatch, tmp_path):
    """The queue of (status, body) that the mock server returns."""
    queue = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = queue.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(ecb, "URL", f"http://127.0.0.1:{server.server_port}/eurofxref-hist.zip")
        monkeypatch.setattr(base, "RETRY_DELAYS", (0,))
        monkeypatch.setenv("CANDLECAST_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "*")
        yield queue
        server.shutdown()


def test_ecb_download_retried_then_cached(responses):
    responses += [(503, b""), (200, build_ecb_archive())]
    for _ in range(2):
        assert read_yen_rates("ecb").to_numpy() == pytest.approx(USD / JPY)


@pytest.mark.parametrize("response", [(404, b""), (200, b"<html>Maintenance</html>")])
def test_ecb_failure_offers_file(responses, response):
    responses += [response] * 2
    with pytest.raises(ProviderError, match=r"download eurofxref-hist\.zip"):
        read_yen_rates("ECB:")


@pytest.mark.parametrize(
    "pairs",
    [{"JPYUSD": USD / JPY}, {"USD_JPY": JPY / USD}, {"JPY=X": JPY / USD}, {"EURUSD=X": USD, "eurjpy.FOREX": JPY}],
)
def test_pair_files_inverted_and_crossed(pairs, tmp_path):
    for name, rates in pairs.items():
        pd.Series(rates, DATES, name="Close").to_csv(tmp_path / f"{name}.csv")
    assert read_yen_rates(tmp_path).to_numpy() == pytest.approx(USD / JPY)


def test_single_column_named_by_pair():
    rates = pd.Series(JPY / USD, DATES, name="USDJPY")
    for source in (rates, rates.to_frame(), rates.reset_index()):
        assert read_yen_rates(source).to_numpy() == pytest.approx(USD / JPY)


def test_provider_name_expands_to_dollar_pairs(monkeypatch):
    series = {"yahoo:USDEUR=X": 1 / USD, "yahoo:USDJPY=X": JPY / USD}

    def read_mock_prices(sources, spec):
        return cc.read({source.partition(":")[2]: pd.Series(series[source], DATES) for source in sources})

    monkeypatch.setattr(fx, "read_prices", read_mock_prices)
    assert read_yen_rates("yahoo", "EUR").to_numpy() == pytest.approx(1 / JPY)


def test_table_per_dollar_not_taken_for_ecb_file():
    with pytest.raises(DataError, match="no rate between JPY and USD"):
        read_yen_rates(pd.DataFrame({"EUR": 1 / USD, "JPY": JPY / USD}, DATES))
