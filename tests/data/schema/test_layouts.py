"""Each file layout gives the same prices, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest

from candlecast.data import read
from candlecast.errors import DataError
from tests.data.exports import DAILY, DAILY_EXPORTS, HOURLY, HOURLY_EXPORTS, write_export
from tests.markets import market


def assert_bars_equal(bars, frame):
    assert list(bars.times.tz_localize(None)) == list(frame["Date"])
    for name in ("Open", "High", "Low", "Close", "Volume"):
        np.testing.assert_allclose(getattr(bars, name.lower()), frame[name], err_msg=name)


@pytest.mark.parametrize("style", DAILY_EXPORTS)
def test_daily_exports(style, tmp_path):
    (bars,) = read(write_export(tmp_path / "x.csv", *DAILY_EXPORTS[style])).values()
    assert_bars_equal(bars, DAILY)


@pytest.mark.parametrize("style", HOURLY_EXPORTS)
def test_hourly_exports(style, tmp_path):
    (bars,) = read(write_export(tmp_path / "x.csv", *HOURLY_EXPORTS[style], frame=HOURLY)).values()
    assert_bars_equal(bars, HOURLY)


def test_ambiguous_serial_dates_raise():
    days = (DAILY["Date"] - pd.Timestamp(0)).dt.days
    with pytest.raises(DataError, match="date"):
        read(DAILY.assign(Date=days))


def test_dotnet_ticks():
    seconds = (DAILY["Date"] - pd.Timestamp(0)) // pd.Timedelta(seconds=1)
    (bars,) = read(DAILY.assign(Date=(seconds + 62_135_596_800) * 10**7)).values()
    assert_bars_equal(bars, DAILY)


def test_utf8_precedes_code_pages(tmp_path):
    prices = read(write_export(tmp_path / "x.csv", "Date;Symbol;Close", "{d:%F};Türk;€{C}"))
    np.testing.assert_allclose(prices["Türk"].close, DAILY["Close"])


@pytest.mark.parametrize(
    ("head", "row", "symbols"),
    [
        ("Date,LOW,T,MA,OPEN,SPOT", "{d:%F},{c},{x},{n},{v},{k}", "LOW T MA OPEN SPOT"),
        ("Date,C,O,V,DAY,COIN", "{d:%F},{c},{x},{n},{v},{k}", "C O V DAY COIN"),
        ("Date,AAPL,CLS,HD,MSFT,NVDA", "{d:%F},{c},{x},{n},{v},{k}", "AAPL CLS HD MSFT NVDA"),
        ("Date,Close Brothers,Barclays", "{d:%F},{c},{x}", "Close_Brothers Barclays"),
        ("Date,SecuritiesCode,Close", "{d:%F},1301,{c}\n{d:%F},1332,{x}", "1301 1332"),
        ("Date,Dow Jones Industrial Average", "{d:%F},{c}", "x"),
        (",600519,000001", "{d:%F},{c},{x}", "600519 000001"),
        ("Date,AAA_Close,AAA_Volume,B-USD_Close,B-USD_Volume", "{d:%F},{c},{v},{x},{v}", "AAA B-USD"),
        ("Date,\"('Close', 'AAA')\",\"('Close', 'BBB')\"", "{d:%F},{c},{x}", "AAA BBB"),
        ("Ticker,AAA,AAA,BBB,BBB\nPrice,Open,Close,Open,Close\nDate,,,,", "{d:%F},{o},{c},{o},{x}", "AAA BBB"),
        ("Price,Close,Close\nTicker,7203.T,600519\nDate,,", "{d:%F},{c},{x}", "7203.T 600519"),
        (
            ",AAA Equity,,BBB Equity,\nDates,PX_LAST,PX_VOLUME,PX_LAST,PX_VOLUME",
            "{d:%F},{c},{v},{x},{v}",
            "AAA_Equity BBB_Equity",
        ),
        ("AAA,,,BBB,\nDate,Close,,Date,Close", "{d:%F},{c},,{d:%F},{x}", "AAA BBB"),
        ("Date,Firma,Close", "{d:%F},Alpha,{c}\n{d:%F},Beta,{x}", "Alpha Beta"),
        ("Date,Symbol,Close", "{d:%F},NA,{c}\n{d:%F},0050,{x}", "NA 0050"),
        ("unique_id,ds,y", "AAA,{d:%F},{c}\nBBB,{d:%F},{x}", "AAA BBB"),
        ("Date,Close,Currency", "{d:%F},{c},USD", "x"),
        ("Date,Value,Change", "{d:%F},{c},0.5", "x"),
        ("Date,Close\n,USD", "{d:%F},{c}", "x"),
    ],
)
def test_symbol_detection(head, row, symbols, tmp_path):
    prices = read(write_export(tmp_path / "x.csv", head, row))
    assert [symbol.replace(" ", "_") for symbol in prices] == symbols.split()
    np.testing.assert_allclose(next(iter(prices.values())).close, DAILY["Close"])


@pytest.mark.parametrize(
    ("text", "message", "options", "first"),
    [
        (
            "Date,Close\n01/02/2024,5\n01/03/2024,6",
            'line 2: "01/02/2024".*date_order=',
            {"date_order": "dmy"},
            ("2024-02-01", 5),
        ),
        (
            "Date;Close\n2024-01-02;1.234\n2024-01-03;1.236",
            'line 2: "1.234".*decimal=',
            {"decimal": "comma"},
            ("2024-01-02", 1234),
        ),
        ("Date;Close\n2024-01-02;1,234\n2024-01-03;1,236", "decimal=", {"decimal": "comma"}, ("2024-01-02", 1.234)),
        (
            "Data,Fechamento\n2024-01-02,75.094\n2024-01-03,75.123",
            "decimal=",
            {"decimal": "comma"},
            ("2024-01-02", 75094),
        ),
        (
            'Datum,Schluss\n2024-01-02,"5,094"\n2024-01-03,"5,123"',
            "decimal=",
            {"decimal": "comma"},
            ("2024-01-02", 5.094),
        ),
        ("2024-01-02,5,5.5\n2024-01-03,6,6.4", "fields=", {"fields": "date,skip,close"}, ("2024-01-02", 5.5)),
        (
            "Date,Close,Close\n2024-01-02,5,7\n2024-01-03,6,8",
            "several columns",
            {"fields": "date,,close"},
            ("2024-01-02", 7),
        ),
    ],
)
def test_ambiguity_error_names_option(text, message, options, first, tmp_path):
    (tmp_path / "x.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read(tmp_path / "x.csv")
    bars = read(tmp_path / "x.csv", **options)["x"]
    assert (str(bars.times[0].date()), bars.close[0]) == first


@pytest.mark.parametrize(
    ("head", "row", "foot", "message"),
    [
        ("Date,Open,High,Low,Volume", "{d:%F},{o},{h},{l},{v}", "", "no column holds closing prices"),
        ("Date,Open,High,Low,Volume,Value", "{d:%F},{o},{h},{l},{v},{v}00", "", "no column holds closing prices"),
        ("Date,Volume", "{d:%F},{v}", "", "no column holds closing prices"),
        ("Date,Prev Close", "{d:%F},{c}", "", "no column holds closing prices"),
        ("Date,Return", "{d:%F},0.01", "", "no column holds closing prices"),
        ("Date,Close", "{d:%F},{c}\n{d:%F},-0.01", "", "crosses zero"),
        ("Date,Close", "{d:%d-%b},{c}", "", '"25-Mar" has no year'),
        ("Date,variable,value", "{d:%F},Close,{c}\n{d:%F},Open,{o}", "", "a row of its own"),
        ("Date;Price;Vol.", "{d:%F};141.265;3,31B", "2024-07-01;141.26;3,31B", "decimal=|does not fit"),
        ("Open,Close", "{o},{c}", "", "column of dates"),
        ("Date,Close", "{d:%F},{c:,}", "", "more cells than the header"),
        ("Date,Close,Volume", "{d:%F},{C},{v}", "", "more cells than the header"),
        ("Date,Close", "{d:%d/%m/%Y},{c}", "07/15/2024,5", 'line 72: "07/15/2024" is not a date with the day first'),
        ("Date;Close", "{d:%F};{c}", "2024-07-01;1500,25", 'line 72: "1500,25" does not fit the decimal point'),
        ("Date,Close", "day {n},{c}", "", "dates|not a date"),
        ("Date,Close", "{d:%F},{c}\n{d:%F},{x}", "", "repeat a time with another price"),
    ],
)
def test_invalid_layout_raises(head, row, foot, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read(write_export(tmp_path / "x.csv", head, row, foot))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("2024-07-01,soon,100", 'line 72: "soon" is not a price'),
        ("2024-13-45,1500,100", 'line 72: "2024-13-45" is not a date'),
        ("2024-07-01,15", "line 72 has too few or too many cells"),
        ("2024-07-01,1,500.25,100", "line 72 has too few or too many cells"),
        ('2024-07-01,1500,"10', "middle of its last row"),
    ],
)
def test_invalid_row_produces_finding(bad, message, tmp_path):
    prices = read(write_export(tmp_path / "x.csv", "Date,Close,Volume", "{d:%F},{c},{v}", bad))
    np.testing.assert_allclose(prices["x"].close, DAILY["Close"])
    assert any(message in finding.message for finding in prices.findings)


@pytest.mark.parametrize(
    "date_format", ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%y", "%Y-%m", "%b %Y", "%b-%y", "%Y%m", "%YM%m"]
)
def test_monthly_date_order_inference(date_format, tmp_path):
    frame = DAILY.assign(Date=pd.date_range("2012-03-01", periods=70, freq="MS"))
    bars = read(write_export(tmp_path / "x.csv", "Date,Close", "{d:" + date_format + "},{c}", frame=frame))["x"]
    assert list(bars.times) == list(frame["Date"])


def test_decimal_inference_uses_other_columns_and_ignores_totals(tmp_path):
    rows = [f'{day:02}.01.2024;141.{200 + day};"3,31B"' for day in range(10, 20)]
    (tmp_path / "x.csv").write_text("\n".join(["Data;Último;Vol.", *rows, "Total;1412.145;"]), encoding="utf-8")
    bars = read(tmp_path / "x.csv")["x"]
    assert (bars.close[0], bars.volume[0]) == (141_210, 3.31e9)


def test_grouping_inference_near_1000(tmp_path):
    (tmp_path / "x.csv").write_text("Date,Close\n2024-01-02,987\n2024-01-03,1.012")
    assert list(read(tmp_path / "x.csv")["x"].close) == [987, 1012]


def test_ordered_symbols_and_bands_stay_separate():
    close = market(200)["Close"]
    levels = {"AA": 1.1, "BB": 1.0, "CC": 1.0, "DD": 0.9}
    wide = pd.DataFrame(
        {
            name: level * close + market(200, seed, volatility=0.001)["Close"]
            for seed, (name, level) in enumerate(levels.items())
        }
    )
    assert list(read(wide.set_axis(market(200)["Date"]))) == list(levels)
    bands = market(200)[["Date", "Close"]].assign(Upper=close * 1.2, Lower=close * 0.8, Middle=close.shift())
    assert np.isnan(read(bands)["prices"].high).all()


@pytest.mark.parametrize("order", [1, -1])
def test_swapped_day_and_month_repair(order):
    dates = [day.strftime("%Y-%d-%m" if day.day <= 12 else "%Y-%m-%d") for day in DAILY["Date"]]
    prices = read(DAILY.assign(Date=dates)[::order])
    assert_bars_equal(prices["prices"], DAILY)
    assert "swapped_dates" in {finding.code for finding in prices.findings}


def test_mixed_unit_and_negative_unix_times(tmp_path):
    (tmp_path / "mixed.csv").write_text("time,close\n1704153600,5\n1704240000000,6\n1704326400000000,7")
    (tmp_path / "old.csv").write_text("time,close\n" + "\n".join(f"{day * 86_400_000},5" for day in range(-50, 900)))
    prices = read(tmp_path)
    assert list(prices["mixed"].times) == list(pd.date_range("2024-01-02", periods=3))
    assert list(prices["old"].times) == list(pd.date_range("1969-11-12", periods=950))


def test_currency_column_gives_each_symbol_its_unit():
    frames = [DAILY.assign(Symbol=symbol, Currency=unit) for symbol, unit in (("A", "GBp"), ("B", "USD"))]
    assert [bars.currency for bars in read(pd.concat(frames)).values()] == ["GBp", "USD"]
    assert [bars.currency for bars in read(DAILY.assign(Currency="EUR")).values()] == ["EUR"]
