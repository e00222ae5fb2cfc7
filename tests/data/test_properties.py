"""Property tests of the reader on generated layouts and corrupted files."""

import csv
import gzip
import io
import json
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from candlecast.data import read
from candlecast.data.formats import delimited
from candlecast.errors import DataError
from candlecast.report.data_summary import summarize_prices
from tests.markets import market

HEADINGS = [
    ("Date", "Open", "High", "Low", "Close", "Volume"),
    ("timestamp", "open_price", "high_price", "low_price", "close_price", "vol"),
    ("Datum", "Eröffnung", "Hoch", "Tief", "Schluss", "Volumen"),
    ("Fecha", "Apertura", "Máximo", "Mínimo", "Cierre", "Volumen"),
]
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d-%b-%Y", "%B %d, %Y", "%Y%m%d"]
CLOCKS = [" %H:%M", " %H:%M:%S", "T%H:%M:%S", " %I:%M %p", " %H:%M:%S.000"]
# (thousands, decimal)
MARKS = [("", "."), ("", ","), (",", "."), (".", ","), (" ", ","), ("'", ".")]

layouts = st.fixed_dictionaries(
    {
        "headings": st.sampled_from(HEADINGS),
        "case": st.sampled_from([str, str.upper, str.lower]),
        "order": st.permutations(range(6)),
        "date": st.sampled_from(DATES),
        "clock": st.sampled_from(["", "", *CLOCKS]),
        "marks": st.sampled_from(MARKS),
        "delimiter": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
        "titles": st.sampled_from([[], [["Price history"], []], [["Saved on", "2024-07-01"], ["Rows", "90"]]]),
        "footer": st.sampled_from([[], [[], ["Source: a bank"]], [[""] * 6]]),
        "blank_row": st.none() | st.integers(0, 80),
        "newest_first": st.booleans(),
    }
)


def serialize_frame(frame, layout):
    marks = str.maketrans(dict(zip(",.", layout["marks"], strict=True)))
    rows = [
        [
            bar[0].strftime(layout["date"] + layout["clock"]),
            *(f"{price:,.4f}".translate(marks) for price in bar[1:5]),
            f"{bar[5]:,.0f}".translate(marks),
        ]
        for bar in frame.itertuples(index=False)
    ][:: -1 if layout["newest_first"] else 1]
    rows = [[row[index] for index in layout["order"]] for row in [list(map(layout["case"], layout["headings"])), *rows]]
    if layout["blank_row"] is not None:
        rows.insert(layout["blank_row"], [])
    text = io.StringIO()
    writer = csv.writer(
        text, delimiter=layout["delimiter"], quoting=layout["quoting"], lineterminator=layout["line_end"]
    )
    writer.writerows([*layout["titles"], *rows, *layout["footer"]])
    return text.getvalue().encode(layout["encoding"])


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(layouts, st.integers(0, 1000), st.sampled_from([0.01, 1, 400]), st.booleans())
def test_layout_round_trip(tmp_path_factory, layout, seed, scale, as_large):
    frame = market(90, seed, freq="4h" if layout["clock"] else "B")
    frame.iloc[:, 1:5] = (frame.iloc[:, 1:5] * scale).round(4)
    path = tmp_path_factory.getbasetemp() / "layout.csv"
    path.write_bytes(serialize_frame(frame, layout))
    with patch.object(delimited, "_MIN_FAST_PATH_BYTES", 0 if as_large else 2**20):
        bars = read(path, calendar="weekdays")["layout"]
    assert list(bars.times) == list(frame["Date"])
    np.testing.assert_allclose(np.c_[bars.open, bars.high, bars.low, bars.close, bars.volume], frame.iloc[:, 1:])


def build_valid_files():
    frame = market(30).set_index("Date").round(2).reset_index()
    hourly = frame.assign(Date=pd.date_range("2024-03-09", periods=30, freq="h", tz="America/New_York"), Ticker="X")
    book = io.BytesIO()
    frame.to_excel(book)
    texts = [
        frame.to_csv(index=False),
        hourly.to_csv(),
        frame.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y", quoting=csv.QUOTE_ALL),
        frame.to_csv(index=False, header=False, date_format="%Y%m%d"),
        frame.assign(Date=np.arange(30) * 60 + 1_700_000_000).to_csv(index=False, header=False),
        pd.concat({"A": frame.set_index("Date"), "B": frame.set_index("Date")}, axis=1).to_csv(),
        frame.to_json(orient="records", date_format="iso"),
        frame.to_json(orient="split", date_format="iso"),
    ]
    return [*map(str.encode, texts), gzip.compress(texts[0].encode(), mtime=0), frame.to_parquet(), book.getvalue()]


VALID_FILES = build_valid_files()
CORRUPT_BYTES = [
    b"",
    b",",
    b";",
    b"\n",
    b"\r",
    b'"',
    b"\0",
    b"\xff",
    b"-",
    b".",
    b"9" * 25,
    b"1e400",
    b"1e-320",
    b"inf",
    b" ",
    b"[",
    b"0",
]


def corrupt_bytes(data, rng):
    for _ in range(rng.integers(1, 6)):
        offset = int(rng.integers(len(data) + 1) * rng.choice([0.05, 1]))
        match rng.integers(6):
            case 0:
                data = data[:offset]
            case 1:
                data = data[offset:]
            case 2:
                data = data.replace(data[offset : offset + 1] or b",", CORRUPT_BYTES[rng.integers(len(CORRUPT_BYTES))])
            case _:
                data = (
                    data[:offset]
                    + CORRUPT_BYTES[rng.integers(len(CORRUPT_BYTES))]
                    + data[offset + rng.choice([0, 1, 5, 40]) :]
                )
    return data


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", range(len(VALID_FILES)))
def test_corrupt_file_gives_valid_bars_or_data_error(kind, tmp_path):
    rng = np.random.default_rng(kind)
    for _ in range(50):
        (tmp_path / "x").write_bytes(corrupt_bytes(VALID_FILES[kind], rng))
        try:
            prices = read(tmp_path / "x")
        except DataError:
            continue
        json.dumps(summarize_prices(prices), allow_nan=False)
        for bars in prices.values():
            assert (bars.close > 0).all()
            assert np.isfinite(bars.close * bars.factor).all()
            assert (bars.ends[1:] > bars.ends[:-1]).all()
