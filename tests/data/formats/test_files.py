"""File formats, multiple sources and size limits."""

import bz2
import gzip
import json
import lzma
import subprocess
import sys
import zipfile
from compression import zstd

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

from candlecast.data import limits, read
from candlecast.data.reading import list_source_files
from candlecast.errors import DataError, SettingsError
from tests.markets import market

PRICES = market(40).set_index("Date").round(4).reset_index()
DAYS = PRICES.assign(Date=PRICES["Date"].dt.strftime("%Y-%m-%d"))
CSV = PRICES.to_csv(index=False).encode()
SECONDS = [int(day.timestamp()) for day in PRICES["Date"]]
ROWS = PRICES.drop(columns="Date").to_numpy().tolist()


def assert_bars_equal(bars, frame=PRICES):
    assert list(bars.times) == list(frame["Date"])
    for name in ("Open", "High", "Low", "Close", "Volume"):
        np.testing.assert_allclose(getattr(bars, name.lower()), frame[name])


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


WRITERS = {
    "MC.PA.csv.gz": lambda path: path.write_bytes(gzip.compress(CSV)),
    "MC.PA.csv.bz2": lambda path: path.write_bytes(bz2.compress(CSV)),
    "MC.PA.csv.xz": lambda path: path.write_bytes(lzma.compress(CSV)),
    "MC.PA.csv.zst": lambda path: path.write_bytes(zstd.compress(CSV)),
    "MC.PA.CSV": lambda path: path.write_bytes(gzip.compress(CSV)),
    "MC.PA.xls": lambda path: path.write_bytes(CSV),
    "all.zip": lambda path: write_zip(path, {"prices/MC.PA.csv": CSV, "__MACOSX/._MC.PA.csv": b"\0", "read.pdf": b""}),
    "MC.PA.xlsx": lambda path: PRICES.to_excel(path, startrow=3, startcol=1, index=False),
    "MC.PA.parquet": lambda path: PRICES.set_index("Date").to_parquet(path),
    "MC.PA.feather": PRICES.to_feather,
    "MC.PA.jsonl": lambda path: DAYS.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_file_formats_give_equal_bars(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert_bars_equal(read(tmp_path / name)["MC.PA"])


def to_letter_record(seconds, row):
    return dict(zip("tohlcv", [seconds * 1000, *row], strict=True))


DOCUMENTS = {
    **{
        item: json.loads(DAYS.set_index("Date").to_json(orient=item)) for item in ("split", "index", "columns", "table")
    },
    "records": json.loads(DAYS.to_json(orient="records")),
    "wrapped letters": {
        "ticker": "X",
        "count": 40,
        "results": list(map(to_letter_record, SECONDS, ROWS, strict=False)),
    },
    "lists of letters": {"s": "ok", "t": SECONDS} | dict(zip("ohlcv", np.transpose(ROWS).tolist(), strict=True)),
    "rows of text": {
        "error": [],
        "result": {"XXBTZUSD": [[t, *map(str, row)] for t, row in zip(SECONDS, ROWS, strict=True)], "last": 1},
    },
    "numbered keys": {
        "Meta Data": {"1. Information": "Daily Prices", "3. Last Refreshed": "2024-06-28"},
        "Time Series (Daily)": {
            day: dict(zip(("1. open", "2. high", "3. low", "4. close", "5. volume"), map(str, row), strict=True))
            for day, row in zip(DAYS["Date"], ROWS, strict=True)
        },
    },
    "chart": {
        "chart": {
            "result": [
                {
                    "meta": {"validRanges": ["1d", "5d"]},
                    "timestamp": SECONDS,
                    "indicators": {"quote": [PRICES.drop(columns="Date").rename(columns=str.lower).to_dict("list")]},
                }
            ],
            "error": None,
        }
    },
}


@pytest.mark.parametrize("shape", DOCUMENTS)
def test_json_nesting_variants(shape, tmp_path):
    (tmp_path / "x.json").write_text(json.dumps(DOCUMENTS[shape]))
    assert_bars_equal(read(tmp_path / "x.json")["x"])


def test_json_keyed_by_symbol(tmp_path):
    bars = list(map(to_letter_record, SECONDS, ROWS, strict=False))
    (tmp_path / "x.json").write_text(json.dumps({"bars": {"AAA": bars, "BBB": bars[:30]}, "next": None}))
    assert {symbol: len(item) for symbol, item in read(tmp_path / "x.json").items()} == {"AAA": 40, "BBB": 30}


def test_workbook_sheet_symbols_and_typed_numbers(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["for the class"]}).to_excel(book, sheet_name="About")
        PRICES.to_excel(book, sheet_name="AAA")
        PRICES[["Date"]].assign(Close=1.234).to_excel(book, sheet_name="BBB", index=False)
    prices = read(tmp_path / "book.xlsx")
    assert list(prices) == ["AAA", "BBB"]
    assert prices["BBB"].close[0] == 1.234


@pytest.mark.parametrize(
    "frame",
    [
        PRICES,
        PRICES.set_index("Date"),
        PRICES.set_index("Date").rename_axis(None).tz_localize("Asia/Tokyo"),
        PRICES.set_index("Date").to_period("D"),
        PRICES.assign(Date=PRICES["Date"].dt.date),
        PRICES.iloc[np.random.default_rng(0).permutation(40)],
        PRICES.convert_dtypes(),
        PRICES.astype(object),
        PRICES.astype(str),
        PRICES.set_axis(range(6), axis=1),
        PRICES.assign(Ticker=pd.Categorical(["X"] * 40)).set_index(["Ticker", "Date"]),
        pd.concat({"X": PRICES.set_index("Date")}, axis=1),
        pd.concat({"X": PRICES.set_index("Date")}, axis=1).swaplevel(axis=1),
    ],
)
def test_dataframes(frame):
    (bars,) = read(frame).values()
    assert_bars_equal(bars)


def test_bars_copy_source_frame():
    frame = PRICES.copy()
    bars = read(frame)["prices"]
    frame.loc[0, "Close"] = 1.0
    assert_bars_equal(bars)


def test_series_dicts_and_prices():
    close = PRICES.set_index("Date")["Close"]
    assert list(read([close.rename("AAA"), close])) == ["AAA", "prices"]
    prices = read({"AAA": PRICES.assign(Sentiment=1.5), "BBB": close})
    assert list(prices) == ["AAA", "BBB"]
    assert list(prices["AAA"].extras) == ["sentiment"]
    assert read(prices) is prices
    assert_bars_equal(read(prices, start="2024-06-20", end="2024-06-25")["AAA"], PRICES[-9:-3])


def test_invalid_source_failure_isolation(tmp_path):
    (tmp_path / "AAA.csv").write_bytes(CSV)
    (tmp_path / "BBB.csv.gz").write_bytes(gzip.compress(CSV)[:200])
    (tmp_path / "notes.md").write_text("Not prices.")
    pd.concat([PRICES.assign(Symbol="CCC"), PRICES.assign(Symbol="DDD", Close=0)]).to_csv(tmp_path / "long.csv")
    PRICES[["Date"]].assign(EEE=PRICES["Close"], FFF=np.nan, GGG=2 * PRICES["Open"]).to_csv(tmp_path / "wide.csv")
    prices = read([tmp_path, tmp_path / "absent.csv"])
    assert list(prices) == ["AAA", "CCC", "EEE", "GGG"]
    assert {item.symbol for item in prices.findings if item.code == "unreadable"} == {"BBB", "DDD", "FFF", "absent"}


def test_only_consistent_histories_merge(tmp_path):
    named = PRICES.assign(Symbol="AAA")
    named[:25].to_csv(tmp_path / "first.csv", index=False)
    named[22:].to_csv(tmp_path / "second.csv", index=False)
    assert_bars_equal(read(str(tmp_path / "*.csv"))["AAA"])
    market(40, seed=1).assign(Symbol="AAA").to_csv(tmp_path / "second.csv", index=False)
    assert list(read(tmp_path)) == ["first", "second"]


def test_sample():
    bars = read("sample:sp500")["sp500"]
    assert (len(bars), bars.calendar.name, str(bars.times[-1].date())) == (5031, "XNYS", "2018-12-31")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.csv", "no file or directory 'absent.csv'"),
        (r"C:\prices\absent.csv", "no file or directory"),
        ("AAPL", "yahoo:AAPL"),
        ("x" * 5000, "no file or directory"),
        ("sample:dow", "sample:sp500"),
        ([], "No source"),
        (42, "type int"),
        (pd.DataFrame(), "no rows"),
        (pd.DataFrame({"Close": [1.0, 2.0]}), "no column holds dates"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_source_raises(source, message):
    with pytest.raises(DataError, match=message):
        read(source)


@pytest.mark.parametrize(
    "options",
    [
        {"interval": "fortnightly"},
        {"calendar": "XNYZ"},
        {"start": "1/2/24"},
        {"timezone": "Mars"},
        {"fields": "open"},
        {"decimals": "."},
        {"start": "2024-02-01", "end": "2024-01-01"},
    ],
)
def test_bad_options(options):
    with pytest.raises(SettingsError):
        read(PRICES, **options)


def test_size_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**20)
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    monkeypatch.setattr(limits, "MAX_SYMBOLS", 100)
    book = Workbook()
    book.active["A1"], book.active["XFD1048576"] = "Date", 1
    book.save(tmp_path / "far.xlsx")
    market(1001).to_parquet(tmp_path / "long.parquet")
    market(1001).to_csv(tmp_path / "long.csv")
    write_zip(tmp_path / "big.zip", {"big.csv": b"0" * 2**21})
    (tmp_path / "big.csv").write_bytes(b"0" * 2**21)
    (tmp_path / "big.csv.gz").write_bytes(gzip.compress(b"0" * 2**21))
    market(101).assign(Symbol=range(101)).to_csv(tmp_path / "many.csv", index=False)
    (tmp_path / "wide.csv").write_text("Date" + ",a" * 20_000 + "\n2024-01-02" + ",1" * 20_000)
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match="the limit"):
            read(path)
    (tmp_path / "deep.json").write_text("[" * 200_000)
    with pytest.raises(DataError, match="nested too deeply"):
        read(tmp_path / "deep.json")


def test_read_avoids_heavy_imports(tmp_path):
    (tmp_path / "coin.csv").write_bytes(CSV)
    script = "import sys, candlecast.data as data; data.read(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert not {"torch", "exchange_calendars", "arch", "scipy"} & set(loaded.stdout.split())


def test_directories_and_patterns_skip_output_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    results = {
        "predictions.csv": "model,symbol,cutoff,step,time,last\ngarch,A,2024-01-02,1,2024-01-03,5\n",
        "risk (1).csv": '\ufeff"model";"cutoff";"step";"level";"var"\ngarch;2024-01-02;1;0,01;0,02\n',
        "trials.csv": "trial,state,score,folds\n",
        "weights-0a1b2c.safetensors": "",
        "summary.json": json.dumps({"verdict": {}, "forecast": [{"time": "2024-01-03", "last": 5}]}, indent=1),
        "model.json": json.dumps({"format": 1, "candlecast": "0.1.0"}, indent=1),
        "report.html": "<!doctype html><title>A - candlecast</title>",
        "recipe.toml": 'horizon = 5\n\n[backbone]\nkind = "gru"\n',
    }
    for name, text in results.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    (tmp_path / "forecast.csv").write_bytes(CSV)
    for source in (tmp_path, "~", "~/*", [f"{tmp_path}/*.csv"], {"forecast": tmp_path}):
        assert list_source_files(source) == [tmp_path / "forecast.csv"]
        prices = read(source)
        assert list(prices) == ["forecast"]
        assert "unreadable" not in {finding.code for finding in prices.findings}
    assert list_source_files(["yahoo:AAPL", PRICES, prices, tmp_path / "missing.csv"]) == []
    with pytest.raises(DataError, match="a result that candlecast wrote"):
        read(tmp_path / "predictions.csv")
