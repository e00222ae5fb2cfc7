import pandas as pd
import pytest

from candlecast import read
from candlecast.data.events import find_event_steps, find_reaction_days
from candlecast.errors import CandlecastError
from candlecast.execution.checkpoints import compute_digest
from tests.markets import market

SHARE = market(300, freq="B")  # It ends on Friday 2024-06-28.


def get_event_dates(bars, kind="earnings"):
    events = bars.events.get(kind)
    return dict(zip(events.days.astype("M8[D]").astype(str), events.when, strict=True)) if events else {}


@pytest.fixture
def read_with_events(tmp_path):
    def read_prices(text, symbols=("AAA",), **options):
        (path := tmp_path / "events.csv").write_text(text)
        return read(dict.fromkeys(symbols, SHARE), events=path, calendar="XNYS", **options)

    return read_prices


@pytest.mark.parametrize(
    ("cells", "when"),
    [
        *((f"2024-05-02,{text}", -1) for text in ("before", "BMO", "pre-market", "8:30 AM", "14:00", "19:00 UTC")),
        *((f"2024-05-02,{text}", 1) for text in ("After Market Close", "amc", "time-after-hours", "16:05", "4 PM")),
        *((f"2024-05-02,{text}", 0) for text in ("", "n/a", "Time Not Supplied")),
        ("2024-05-03T00:30:00Z,", 1),
        ("2024-05-02T00:00:00Z,", 0),
    ],
)
def test_timing_aliases(read_with_events, cells, when):
    assert get_event_dates(read_with_events(f"date,when\n{cells}\n")["AAA"]) == {"2024-05-02": when}


def test_event_maps_to_first_affected_session(read_with_events):
    rows = "aaa,2024-06-28,after,\nAAA,2024-07-03,after,Launch\n*,2024-07-05,,FOMC\n,2024-06-22,after,fomc\n"
    prices = read_with_events(f"symbol,date,when,kind\n{rows}", ("AAA", "BBB"))
    assert find_event_steps(prices["AAA"], 5) == {1: ["earnings"], 4: ["fomc", "launch"]}
    assert find_event_steps(prices["BBB"], 3) == {}
    assert list(find_reaction_days(prices["BBB"])["fomc"].astype("M8[D]").astype(str)) == ["2024-06-24", "2024-07-05"]


def test_unusable_dates_produce_findings(read_with_events):
    rows = "AAA,2001-01-02\nAAA,2024-03-23\nAAA,2024-06-23\nAAA,2024-05-02\nAAA,2042-05-02\nZZZ,2024-05-02\n"
    messages = [
        finding.message
        for finding in read_with_events(f"symbol,date\n{rows}").findings
        if finding.code.startswith("events")
    ]
    for message, expected_text in zip(
        messages, ["ZZZ", "2001-01-02", "2042-05-02", "(2024-03-23, 2024-06-23)"], strict=True
    ):
        assert expected_text in message
    assert "events_past" in {finding.code for finding in read(SHARE, earnings="2024-05-02").findings}
    assert "events_unused" in {finding.code for finding in read(SHARE, earnings="2024-08-02", interval="1w").findings}


def test_events_survive_reread_and_change_digest():
    original = read(SHARE)
    dated = read(original, earnings="2024-08-01")
    assert get_event_dates(read(dated, start="2024-01-01")["prices"]) == {"2024-08-01": 0}
    assert get_event_dates(read(dated, earnings="2024-09-20")["prices"]) == {"2024-09-20": 0}
    assert dated.findings == original.findings
    assert compute_digest(dated["prices"]) != compute_digest(original["prices"])


def test_report_date_overrides_quarter_end():
    table = pd.DataFrame({"code": ["AAA.US"], "date": "2024-03-31", "report_date": "2024-05-02"})
    assert get_event_dates(read({"AAA": SHARE}, events=table)["AAA"]) == {"2024-05-02": 0}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("date\n2024-05-02\n", {}, "no column headed symbol"),
        ("symbol,date\nA,2024-05-02\n", {"earnings": "2024-08-01"}, "one symbol"),
        ("symbol,date,when\nA,2024-05-02,lunch\n", {}, 'line 2: "lunch" is not a valid timing'),
        ("symbol,date\nA,2024-05-02\nB,soon\n", {}, 'line 3: "soon" is not a date'),
        ("symbol,date\n,2024-05-02\n", {}, "is not a symbol"),
    ],
)
def test_invalid_events_raise(read_with_events, text, options, message):
    with pytest.raises(CandlecastError, match=message):
        read_with_events(text, ("A", "B"), **options)


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("symbol,date,when,type\nAAA,2024-07-10,before,Confirmed", "2024-07-10"),
        ("holding_ticker,etf_ticker,earnings_date\nAAA,FUND,2024-07-10\nZZZ,FUND,2024-09-17", "2024-07-10"),
        ("ticker,date_rpt\nAAA,7/10/2024\nZZZ,7/25/2024\nYYY,\nXXX,soon\nBBB,TBD", "2024-07-10"),
        ("symbol,date,time\nAAA,2024-07-10,2:00 PM PT", "2024-07-11"),
        ("symbol,date,time\nAAA,2024-07-10,12:30 PM PT", "2024-07-10"),
        ("symbol,date,Time (CT)\nAAA,2024-07-10,15:05", "2024-07-11"),
        ("symbol,date,timezone\nAAA,2024-07-10 17:00,Europe/London", "2024-07-10"),
        ("symbol,reportDate,fiscalDateEnding,timeOfTheDay\nAAA,2024-07-10,2024-05-31,post-market", "2024-07-11"),
        ("symbol,date,release\nAAA,2024-07-10,AMC", "2024-07-11"),
        ('Symbol,Earnings Date\nAAA,"July 10, 2024 at 4 PM EDT"', "2024-07-11"),
        ('symbol,date,when,kind\nAAA,"Jul 10, 2024",Time Not Supplied,Earnings', "2024-07-10"),
        ("AAA,2024-07-10,after", "2024-07-11"),
        ("symbol,date\nAAA,2024-07-03 13:30", "2024-07-05"),  # After an early close.
    ],
)
def test_table_layouts(read_with_events, text, day):
    prices = read_with_events(text, ("AAA", "BBB"))
    assert find_reaction_days(prices["AAA"])["earnings"].astype("M8[D]").astype(str).tolist() == [day]
    assert not prices["BBB"].events


@pytest.mark.parametrize(
    ("rows", "days", "code"),
    [
        ("AAA,2024-04-10\n,2024-07-10", ["2024-04-10", "2024-07-10"], "events_filled"),
        ("AAA,2024-07-16\nAAA,2024-07-10", ["2024-07-10"], "events_repeated"),
        ("AAA,2024-07-10\nAAA,TBD", ["2024-07-10"], "events_undated"),
    ],
)
def test_doubtful_rows_are_reported(read_with_events, rows, days, code):
    prices = read_with_events(f"symbol,date\n{rows}", ("AAA", "BBB"))
    assert (list(get_event_dates(prices["AAA"])), prices["BBB"].events) == (days, {})
    assert code in {finding.code for finding in prices.findings if finding.matters}


@pytest.mark.parametrize(
    "text",
    [
        "symbol,date,kind\nAAA,2024-07-10,Ex-Dividend\nAAA,2024-07-24,Q2 earnings call",
        "Symbol,Earnings Date,Ex-Dividend Date,Payment Date\nAAA,2024-07-24,2024-07-10,2024-07-31",
    ],
)
def test_dividend_precedes_its_session(read_with_events, text):
    bars = read_with_events(text)["AAA"]
    assert (get_event_dates(bars, "dividend"), get_event_dates(bars)) == ({"2024-07-10": -1}, {"2024-07-24": 0})


def test_sheet_names_are_symbols(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for symbol, day in (("AAA", "2024-07-10"), ("BBB", "2024-09-17")):
            pd.DataFrame({"date": [day]}).to_excel(book, sheet_name=symbol, index=False)
    assert list(get_event_dates(read({"AAA": SHARE}, events=tmp_path / "book.xlsx")["AAA"])) == ["2024-07-10"]


def test_status_does_not_hide_kind():
    table = pd.DataFrame({"type": "Confirmed", "event": "Investor Day"}, index=pd.to_datetime(["2024-07-10"]))
    assert list(read(SHARE, events=table)["prices"].events) == ["investor day"]
