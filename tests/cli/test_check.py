import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from candlecast.cli.application import app
from candlecast.errors import DataError, SettingsError
from tests.markets import market


def run_check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)], catch_exceptions=False).stdout


def test_real_exports_match_without_options(shared, tmp_path):
    for name, expected in json.loads((shared / "exports" / "expected.json").read_text()).items():
        run_check(shared / "exports" / name, "--out", tmp_path / "clean.csv")
        clean = pd.read_csv(tmp_path / "clean.csv", dtype={"symbol": str})
        if expected["symbol_in_file"]:
            assert set(clean["symbol"]) == set(expected["symbols"]), name
        for symbol in expected["symbols"]:
            rows = clean[clean["symbol"] == symbol] if expected["symbol_in_file"] else clean
            assert len(rows) == expected["rows"][symbol], name
            for end, row in (("first", rows.iloc[0]), ("last", rows.iloc[-1])):
                time, expected_time = pd.Timestamp(row["time"]), pd.Timestamp(expected[f"{end}_time"][symbol])
                assert time in (expected_time, expected_time.tz_localize(None)) or time == expected_time.tz_convert(
                    None
                ), name
                for field in ("close", "adj_close", "volume"):
                    if f"{end}_{field}" in expected:
                        value = expected[f"{end}_{field}"][symbol]
                        assert pd.isna(row[field]) if value is None else row[field] == pytest.approx(value), name


def test_check_reports_summary_and_findings(tmp_path):
    frame = market(200)
    frame.loc[100, "Close"] = -1
    frame.to_csv(tmp_path / "coin.csv", index=False)
    text = " ".join(run_check(tmp_path / "coin.csv").split())
    assert "coin 199 1d 24/7 2023-12-12 2024-06-28" in text
    assert "Dropped 1 bar with a close at or below zero" in text
    summary = json.loads(run_check(tmp_path / "coin.csv", "--json", "--start", "2024-06-20"))
    assert (
        summary["symbols"][0].items()
        >= {"symbol": "coin", "bars": 9, "last": "2024-06-28", "next": "2024-06-29"}.items()
    )
    assert {"short", "old_data"} == {finding["code"] for finding in summary["findings"]}


@pytest.mark.parametrize("name", ["clean.csv", "clean.csv.gz"])
def test_out_replaces_own_output(tmp_path, name):
    for bars in (20, 30):
        market(bars).to_csv(tmp_path / "x.csv", index=False)
        run_check(tmp_path / "x.csv", "--out", tmp_path / name)
    assert len(pd.read_csv(tmp_path / name)) == 30


def test_symbols_are_escaped(tmp_path):
    market(20).assign(Symbol="[/red]\x1b[2J").to_csv(tmp_path / "x.csv", index=False)
    text = run_check(tmp_path / "x.csv")
    assert "[/red]" in text
    assert "\x1b" not in text


def test_out_preserves_source_and_skips_write_on_failure(tmp_path):
    market(20).to_csv(tmp_path / "x.csv", index=False)
    before = (tmp_path / "x.csv").read_bytes()
    for source in (tmp_path / "x.csv", tmp_path, tmp_path / "*.csv"):
        with pytest.raises(SettingsError, match="also a source"):
            run_check(source, "--out", tmp_path / "x.csv")
    with pytest.raises(SettingsError, match="not saved by candlecast"):
        run_check("sample:sp500", "--out", tmp_path / "x.csv")
    with pytest.raises(DataError):
        run_check(tmp_path / "absent.csv", "--out", tmp_path / "y.csv")
    assert not (tmp_path / "y.csv").exists()
    assert (tmp_path / "x.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("holdings", "Ticker,L/S,Value\nAAA,Short,5\n", {"symbol": "AAA", "kind": "security", "value": -5}),
        ("levels", "symbol,side,stop\nAAA,buy,2atr\n", {"symbol": "AAA", "side": "long", "stop": "2atr"}),
        ("events", "symbol,date,time\nAAA,2024-12-11,2 PM PT\n", {"kind": "earnings", "utc": "2024-12-11 22:00"}),
        ("universe", "symbol,from,to\nAAA,2 Jan 2020,\n", {"symbol": "AAA", "start": "2020-01-02", "end": None}),
    ],
)
def test_check_shows_table(tmp_path, name, text, expected):
    (path := tmp_path / "table.csv").write_text(text)
    for arguments in ([path], [f"--{name}", path]):
        [row] = json.loads(run_check(*arguments, "--json"))[name]
        assert row.items() >= expected.items()
    assert f"{name.title()}: 1 row" in run_check(path)
