# ruff: noqa: F811

import pandas as pd
import pytest
from typer.testing import CliRunner

from candlecast.cli.application import app
from candlecast.data import read
from candlecast.errors import ProviderError
from tests.data.providers.mock_server import server  # noqa: F401


def download(*arguments):
    return CliRunner().invoke(app, ["download", *map(str, arguments)], catch_exceptions=False).stdout


def test_downloaded_file_matches_provider(server, tmp_path):
    sources = ["binance:BTC/USDT", "eodhd:AAPL.US"]
    assert "Saved 20 bars" in download(
        *sources, "--start", "2024-06-01", "--end", "2024-06-10", "--out", tmp_path / "x.csv"
    )
    direct = read(sources, start="2024-06-01", end="2024-06-10")
    pd.testing.assert_frame_equal(read(tmp_path / "x.csv").to_frame(), direct.to_frame())


def test_downloaded_file_keeps_currency(server, tmp_path):
    server.currency = "GBp"
    server.bars.index += pd.Timedelta("13:30:00")
    download("yahoo:AAPL", "eodhd:AAPL.US", "--start", "2024-06-01", "--out", tmp_path / "x.csv")
    assert {symbol: bars.currency for symbol, bars in read(tmp_path / "x.csv").items()} == {
        "AAPL": "GBp",
        "AAPL.US": None,
    }


def test_failed_symbol_preserves_earlier_download(server, tmp_path):
    arguments = ["eodhd:AAPL.US", "eodhd:NOPE.US", "--out", tmp_path / "x.csv"]
    assert "NOPE.US" in download(*arguments)
    earlier = (tmp_path / "x.csv").read_text() + "\n"
    (tmp_path / "x.csv").write_text(earlier)
    with pytest.raises(ProviderError, match="is unchanged"):
        download(*arguments)
    assert (tmp_path / "x.csv").read_text() == earlier
