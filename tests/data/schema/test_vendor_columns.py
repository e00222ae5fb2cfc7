"""Vendor-specific columns that supplement or replace the close."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import candlecast as cc
from candlecast.data import read
from candlecast.data.formats import files
from candlecast.data.quality.merging import merge_sources
from candlecast.data.schema.layout import read_quotes
from candlecast.errors import DataError, SettingsError
from candlecast.features.indicators import compute_optional_inputs
from candlecast.specs.network import FeatureSpec
from candlecast.specs.source import SourceSpec
from tests.data.exports import DAILY, write_export
from tests.markets import market


def read_quotes_by_symbol(path):
    tables = [table for _, load in files.create_loaders(path) for table in load()]
    return {quotes.symbol: quotes for table in tables for quotes in read_quotes(table, SourceSpec())}


def build_day_30_column(value, otherwise):
    return [value if day == 30 else otherwise for day in range(len(DAILY))]


@pytest.mark.parametrize(
    ("heading", "cell", "otherwise", "ratio"),
    [
        ("Stock Splits", 1.25, 0.0, 1.25),
        ("8. split coefficient", 4.0, 1.0, 4),
        ("splitFactor", 0.1, 1.0, 0.1),
        ("Split Ratio", 7, None, 7),
        ("Split", "4:1", "", 4),
        ("Splits", "3/2", "0", 1.5),
        ("Splits", "4.000000/1.000000", "-", 4),
        ("Stock Split", "1-for-10", "", 0.1),
        ("Stock Split", "1:20", "1:1", 0.05),
        ("Stock Split", "2 for 1 Stock Split", "", 2),
    ],
)
@pytest.mark.parametrize("layout", ["one", "long", "two rows", "joined headings"])
def test_split_ratio_formats(heading, cell, otherwise, ratio, layout, tmp_path):
    frames = {
        symbol: DAILY.set_index("Date").assign(**{heading: build_day_30_column(stated, otherwise)})
        for symbol, stated in (("AAA", cell), ("BBB", otherwise))
    }
    wide = pd.concat(frames, axis=1, names=["Ticker", "Price"])
    {
        "one": frames["AAA"],
        "long": pd.concat(frames, names=["Symbol"]),
        "two rows": wide.swaplevel(axis=1).sort_index(axis=1),
        "joined headings": wide.set_axis([f"{symbol}_{name.removeprefix('8. ')}" for symbol, name in wide], axis=1),
    }[layout].to_csv(tmp_path / "AAA.csv")
    quotes = read_quotes_by_symbol(tmp_path / "AAA.csv")
    np.testing.assert_allclose(quotes["AAA"].values["split"], build_day_30_column(ratio, 1))
    np.testing.assert_allclose(quotes["AAA"].values["close"], DAILY["Close"])
    assert layout == "one" or (quotes["BBB"].values["split"] == 1).all()


def test_split_column_input_and_invalid_ratio_finding(tmp_path):
    DAILY.assign(**{"Stock Splits": build_day_30_column("yes", 0)}).to_csv(tmp_path / "x.csv", index=False)
    quotes = read_quotes_by_symbol(tmp_path / "x.csv")["x"]
    assert quotes.values["stock splits"][0] == 0
    assert 'line 32: "yes" is not a split ratio' in quotes.findings[0].message


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("Net Asset Value,Repurchase Price,Sale Price,Date", "{c},,,{d:%F}"),
        ("Date,Repurchase Price,Sale Price,Fund NAV", "{d:%F},{x},{x},{c}"),
        ("Date,NAV Change,Historical NAV,Total Net Assets", "{d:%F},0.1,{c},{v}"),
        ("NAV Date,NAV (Rs.)", "{d:%F},{c}"),
        ("date,PRC,VOL", "{d:%F},-{c},0"),
        ("DlyCalDt,DlyPrc,DlyVol", "{d:%Y%m%d},-{c},{v}"),
        ("MthCalDt,MthPrc,MthRet", "{d:%F},{c},0.01"),
    ],
)
def test_fund_and_crsp_prices(head, row, tmp_path):
    (bars,) = read(write_export(tmp_path / "x.csv", head, row)).values()
    np.testing.assert_allclose(bars.close, DAILY["Close"])


def test_crsp_factor_gives_adjusted_close(tmp_path):
    factor = np.where(DAILY.index < 30, 1.25, 1)
    frame = pd.DataFrame({"date": DAILY["Date"], "PRC": DAILY["Close"] * factor, "CFACPR": factor})
    np.testing.assert_allclose(read(frame)["prices"].adj_close, DAILY["Close"])


@pytest.mark.parametrize(
    ("head", "row", "sized"),
    [
        ("time,price,size,side", "{time},{price},{size},{side}", True),
        ("TIME,LAST,SIZE", "{time},{price},{size}", True),
        ("timestamp,exchange,price,amount", "{time},{venue},{price},-{size}", True),
        ("id,price,qty,quote_qty,time,is_buyer_maker", "{n},{price},{size},9,{time}000,true", True),
        ("", "{time},{price},{size}", True),
        ("timestamp,bid,ask", "{time},{bid},{ask}", False),
        ("time,askPrice,bidPrice", "{time},{ask},{bid}", False),
        ("time,best_bid_price,best_bid_qty,best_ask_price", "{time},{bid},5,{ask}", False),
        ("<TIME>,<BID>,<ASK>,<LAST>,<FLAGS>", "{time},{bid},{ask},,6", False),
    ],
)
def test_tick_data_retains_all_rows(head, row, sized, tmp_path):
    random = np.random.default_rng(0)
    price = market(400, volatility=0.001)["Close"].round(2)
    ticks = pd.DataFrame({"price": price, "bid": price - 0.25, "ask": price + 0.25, "n": range(400)}).assign(
        time=1_700_000_000 + np.cumsum(random.random(400) > 0.06),
        size=random.integers(1, 90, 400),
        side=["buy", "sell"] * 200,
        venue=random.choice(list("NPQZ"), 400),
    )
    (tmp_path / "x.csv").write_text("\n".join([head, *(row.format(**tick) for tick in ticks.to_dict("records"))]))
    (quotes,) = read_quotes_by_symbol(tmp_path / "x.csv").values()
    np.testing.assert_allclose(quotes.values["close"], price)
    assert not sized or list(quotes.values["volume"]) == list(ticks["size"])


def test_one_sided_quote_forward_fill(tmp_path):
    (tmp_path / "x.csv").write_text("time,bid,ask\n1700000000,10,12\n1700000001,,14\n1700000001,12,")
    assert list(read_quotes_by_symbol(tmp_path / "x.csv")["x"].values["close"]) == [11, 12, 13]


def test_ohlc_letters_as_tickers():
    frame = pd.DataFrame({name: market(70, seed)["Close"] * (seed + 1) for seed, name in enumerate("CHLO")})
    assert list(read(frame.set_index(DAILY["Date"]))) == list("CHLO")
    assert list(read(DAILY.rename(columns=lambda name: name[0]))) == ["prices"]


@pytest.mark.parametrize("listed", [1, 5])
def test_workbook_skips_summary_sheets(listed, tmp_path):
    names = [f"Data {number}" for number in range(listed)]
    with pd.ExcelWriter(tmp_path / "x.xlsx") as book:
        contents = pd.DataFrame({"Sheet": names, "Series": 1, "Latest": DAILY["Date"][:listed]})
        contents.to_excel(book, sheet_name="Contents", index=False)
        pd.DataFrame([["Published", "2024-07-01", 3]]).to_excel(book, sheet_name="Notes", index=False)
        for name in names:
            DAILY.to_excel(book, sheet_name=name, index=False)
        if listed > 1:
            DAILY[:2].to_excel(book, sheet_name="New", index=False)
            DAILY[["Date"]][::9].assign(Dividends=0.2).to_excel(book, sheet_name="Payouts", index=False)
    assert list(read(tmp_path / "x.xlsx")) == ([*names, "New"] if listed > 1 else ["x"])


def test_arrow_and_sparse_tables():
    for table in (pa.table(DAILY), pa.record_batch(DAILY), DAILY.astype({"Close": "Sparse[float]"})):
        np.testing.assert_array_equal(read(table)["prices"].close, DAILY["Close"])
    with pytest.raises(DataError, match="dict of columns"):
        read(DAILY.to_dict("list"))


def test_polars():
    polars = pytest.importorskip("polars")
    frame = polars.from_pandas(DAILY.assign(Symbol="AAA"))
    np.testing.assert_array_equal(read(frame)["AAA"].close, DAILY["Close"])
    with pytest.raises(DataError, match="collect"):
        read(frame.lazy())


@pytest.mark.parametrize(("name", "cause"), [("Mood", "holds text"), ("Volume", "part of a bar")])
def test_invalid_input_column_error(name, cause):
    with pytest.raises(SettingsError, match=cause):
        compute_optional_inputs(read(DAILY.assign(Mood="glad"))["prices"], FeatureSpec(inputs=(name,)))


@pytest.mark.parametrize(
    ("parts", "remedy"),
    [
        ({"kind": "lstm", "layers": [50]}, "backbone={'kind': 'lstm'}"),
        ({"layers": [50]}, "backbone={'widths': [50]}"),
        ({"epochs": 5}, "training={'epochs': 5}"),
        ({"backbone": "lstm"}, "backbone={'kind': 'lstm'}"),
        ({"module": "lstm"}, "backbone={'kind': 'lstm'}"),
        ({"backbone": {"layers": [50]}}, "widths"),
    ],
)
def test_network_setting_error_names_section(parts, remedy):
    with pytest.raises(SettingsError, match=re.escape(remedy)):
        cc.network("x", **parts)


def test_split_ratio_excluded_from_clock_detection(tmp_path):
    DAILY.assign(Split=build_day_30_column("1:20", ""))[["Date", "Split", "Close"]].to_csv(
        tmp_path / "x.csv", index=False
    )
    assert list(read_quotes_by_symbol(tmp_path / "x.csv")["x"].stamps.wall) == [day.value for day in DAILY["Date"]]


def test_trade_files_with_duplicate_times_merge(tmp_path):
    pieces = []
    for day in range(2):
        rows = [f"AAA,{1_700_000_000 + day * 86_400 + n // 2},{100 + n % 2}" for n in range(40)]
        (tmp_path / f"{day}.csv").write_text("\n".join(["symbol,time,price", *rows]))
        pieces += read_quotes_by_symbol(tmp_path / f"{day}.csv").values()
    assert [len(quotes) for quotes in merge_sources(pieces)] == [80]


def test_header_only_file_raises(tmp_path):
    (tmp_path / "x.csv").write_text("Date,Close\n")
    with pytest.raises(DataError, match="headings but no rows"):
        read(tmp_path / "x.csv")
