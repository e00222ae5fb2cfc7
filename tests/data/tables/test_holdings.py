import json

import openpyxl
import pandas as pd
import pytest

from candlecast.data.tables.holdings import read_holdings
from candlecast.errors import DataError
from tests.data.tables.exports import EXPORTS, ISINS


def get_sizes(table, column="value", kind="security"):
    return table[table["kind"] == kind].set_index("symbol")[column].to_dict()


def get_warning_codes(table):
    return {finding.code for finding in table.attrs["findings"] if finding.matters}


@pytest.fixture
def write_workbook(tmp_path):
    def write_sheets(number_format="General", **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
                sheet.cell(sheet.max_row, 2).number_format = number_format
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write_sheets


@pytest.mark.parametrize("name", EXPORTS)
def test_export_layouts(write_table, name):
    export = EXPORTS[name]
    table = read_holdings(write_table(export.text), symbol_map=ISINS)
    assert get_sizes(table) == {"AAA": 30_000, "BBB": 10_000}
    assert get_sizes(table, "quantity") == {"AAA": 300, "BBB": 200}
    assert table["value"][table["kind"] == "cash"].sum() == export.cash
    assert len(get_sizes(table, kind="other")) == export.other_count
    assert table.attrs["account_currency"] == export.account_currency


def test_shared_exports(shared):
    directory, closes = shared / "faults" / "holdings", pd.Series({"AAA": 100, "BBB": 50})
    expected_by_name = json.loads((directory / "expected.json").read_text())
    for name in expected_by_name.keys() - {"about"}:
        table, expected = read_holdings(directory / name), expected_by_name[name]
        table["value"] = table["value"].fillna(table["quantity"] * table["symbol"].map(closes))
        assert get_sizes(table) == expected["values"], name
        assert table["value"][table["kind"] == "cash"].sum() == expected["cash"], name
        assert list(get_sizes(table, kind="other")) == expected["unpriced"], name
        assert table.attrs["account_currency"] == expected.get("currency", table.attrs["account_currency"]), name


@pytest.mark.parametrize(
    "text",
    [
        "Symbol,L/S,Value\nAAA,Long,5\nBBB,Short,4",
        "Symbol,Position,Value\nAAA,long,5\nBBB,short,4",
        "Symbol,Buy/Sell,Value\nAAA,B,5\nBBB,S,4",
        "Symbol,Book,Value\nAAA,Long,5\nBBB,Short,4",
        "Symbol,Type,Value\nAAA,Margin,5\nBBB,Short,4",
        "Symbol,Position,Value\nAAA,10,5\nBBB,-10,4",
        "Symbol,Term,Rating,Value\nAAA,Short,Sell,5\nBBB,Long,Buy,(4)",
    ],
)
def test_short_is_negative(write_table, text):
    assert get_sizes(read_holdings(write_table(text))) == {"AAA": 5, "BBB": -4}


@pytest.mark.parametrize(
    "source",
    [
        "AAA,0.6\nBBB,0.4",
        "AAA;60\nBBB;40",
        "symbol,weight\nAAA,0.6\nBBB,0.4\nZZZ,0",
        "symbol,weight\nAAA,60%\nBBB,40%\nTotal,100%",
        "symbol,weight\nAAA,60\nBBB,40\n,100",
        "symbol,Weight (%)\nAAA,0.6\nBBB,0.4",
        "Symbol,Value\nAAA,60000\nBBB,40000\nAll accounts,100000",
        {"AAA": 0.6, "BBB": 0.4},
        {"symbol": ["AAA", "BBB"], "weight": [0.6, 0.4]},
        pd.Series({"AAA": 0.6, "BBB": 0.4}),
        pd.Series({"AAA": 0.6, "BBB": 0.4}, name=pd.Timestamp("2024-12-06")),
        pd.Series({"AAA": 3000, "BBB": 2000}, name="value"),
    ],
)
def test_weights_are_fractions(write_table, source):
    table = read_holdings(write_table(source) if isinstance(source, str) else source)
    assert dict(zip(table["symbol"], table["weight"], strict=True)) == pytest.approx({"AAA": 0.6, "BBB": 0.4})


@pytest.mark.parametrize("weights", [{"A": 1.2, "B": 0.8}, {"A": 1, "B": -1}, {"A": 0.3, "B": 0.3}])
def test_leverage_is_kept(weights):
    assert get_sizes(read_holdings(weights), "weight") == weights


def test_stated_kind_is_kept():
    table = pd.DataFrame({"symbol": ["AAA", "ZZZ4", "USD"], "kind": ["security", "other", "security"], "value": 1})
    assert read_holdings(table)["kind"].tolist() == table["kind"].tolist()


def test_percent_formatted_weights(write_workbook):
    path = write_workbook("0%", S=[["Symbol", "Weight %"], ["AAA", 0.3], ["BBB", 0.2]])
    assert get_sizes(read_holdings(path), "weight") == {"AAA": 0.3, "BBB": 0.2}


def test_sheets_are_added_without_their_summary(write_workbook):
    header = ["Symbol", "Value"]
    accounts = {"IRA": [header, ["AAA", 1]], "Taxable": [["Ticker", "Market Value"], ["AAA", 2], ["BBB", 9]]}
    for sheets in (accounts, accounts | {"All": [header, ["AAA", 3], ["BBB", 9]]}):
        assert get_sizes(read_holdings(write_workbook(**sheets))) == {"AAA": 3, "BBB": 9}
    unread = read_holdings(write_workbook(**accounts, Other=[["Ticker", "Worth"], ["CCC", 5]]))
    assert "unread_table" in get_warning_codes(unread)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Date,Symbol,Value\n2024-06-28,AAA,6\n2024-06-28,BBB,4\n2024-05-31,AAA,5\n2024-05-31,BBB,3", (6, 4)),
        ("Account,As of,Symbol,Value\nX,2024-05-31,AAA,5\nX,2024-06-28,AAA,6\nY,2024-05-31,BBB,4", (6, 4)),
        ("Date,Symbol,Value\n2024-01-02,AAA,5\n2024-02-13,BBB,4\n2024-03-14,AAA,2", (7, 4)),
        ("Symbol,Acquired,Value\nAAA,,6\nAAA,2024-01-02,2\nAAA,2024-02-13,4\nBBB,2024-01-02,4", (6, 4)),
        ("Symbol,Value\nAAA,4\nAAA,2\nAAA,2\nBBB,8", (8, 8)),
    ],
)
def test_snapshots_and_lots(write_table, text, expected):
    assert get_sizes(read_holdings(write_table(text))) == dict(zip(("AAA", "BBB"), expected, strict=True))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ("CASH,,,,500", "cash"),
        ("EUR,,,,500", "cash"),
        ("SWVXX,PRIME FUND,,500,500", "cash"),
        (",US DOLLAR,,500,500", "cash"),
        ("CASH,ALDER FINANCIAL INC,Equity,10,700", "security"),
        ("NOK,,,,500", "security"),
        ("USD,ULTRA SEMICONDUCTORS,ETF,10,600", "security"),
        ("BBB,TOTAL BOND MARKET,Fixed Income,10,720", "security"),
        ("BBB,SHORT TREASURY,Cash Equivalent,10,1000", "security"),
        ("BBB,INDEX 500 CALL WRITING,,10,400", "security"),
        ("XX0000000BB2,INDEX 500 COVERED CALL UCITS ETF,,10,400", "security"),
        ("BBB 01/17/2025 110.00 C,,,1,120", "other"),
        ("-BBB250117P45,,,1,120", "other"),
        ("/ESZ4,,,1,0", "other"),
        ("BBB,BIRCH CO,OPT,1,120", "other"),
        ("912810AA1,TREASURY NOTE 2.000...,,1000,984", "other"),
        ("XX0000000BB2,BIRCH 4.25% 15/02/2031,,1000,984", "other"),
    ],
)
def test_instrument_kind(write_table, cells, kind):
    text = f"Symbol,Description,Asset Class,Quantity,Value\nAAA,ALDER CO,Equity,3,300\n{cells}"
    assert read_holdings(write_table(text))["kind"].tolist() == ["security", kind]


@pytest.mark.parametrize(
    ("text", "currencies", "account_currency"),
    [
        ("symbol,quantity,currency\nA.L,1,GBp\nB.L,1,gbp", ["GBp", "GBP"], None),
        ("symbol,value\nA,$6\nB,¥600", ["USD", "JPY"], None),
        ("symbol,value\nA.TO,$6\nCASH,$5", ["", "CAD"], "CAD"),
        ("symbol,value,currency\nA,$6,CAD\nCASH,$5,USD", ["CAD", "USD"], None),
        ("symbol,quantity,price,value,ccy\nA,2,50,100,USD\nB,2,50,100,EUR", ["USD", "EUR"], None),
        ("symbol,quantity,price,value,ccy\nA,2,50,90,USD\nB,2,50,100,EUR", ["USD", "EUR"], "EUR"),
        ("symbol,value,market currency\nA,90,USD\nB,100,JPY", ["USD", "JPY"], ""),
        ("symbol,value,currency\nA,90,\nCASH,100,EUR", ["", "EUR"], None),
    ],
)
def test_currencies(write_table, text, currencies, account_currency):
    table = read_holdings(write_table(text))
    assert (table["currency"].fillna("").tolist(), table.attrs["account_currency"]) == (currencies, account_currency)


def test_result_reads_back_unchanged(write_table):
    for name in ("summary_and_filter_above", "venue_in_symbol", "cash_in_title_and_pence"):
        table = read_holdings(write_table(EXPORTS[name].text))
        pd.testing.assert_frame_equal(again := read_holdings(table), table)
        assert again.attrs["account_currency"] == table.attrs["account_currency"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Activity Date,Instrument,Trans Code,Quantity,Price,Amount\n1/25/24,A,Buy,1,$5,($5)", "lists transactions"),
        ("Action,Time,Ticker,No. of shares\nMarket buy,2024-01-02 10:00,A,3", "lists transactions"),
        ("symbol,weight\nAAA,60%\nBBB,0.4", "has no percent sign"),
        ("symbol,value\nAAA,#REF!", 'line 2: "#REF!" is not a number'),
        ("symbol,amount\nAAA,5", "may be a value or a quantity"),
        ("AAA,300\nBBB,200", "has no header"),
        ("symbol,size\nAAA,5", "no column headed weight"),
        ("symbol,value\nAAA,5\nBBB,", 'line 3: "BBB" has no value'),
        ("symbol,value\nAAA,5\n,7", "line 3 has no symbol"),
        ("symbol,value\nAAA,5%", "is a percentage"),
        ("symbol,value,side\nAAA,5,long\nBBB,5,up", "is not a valid side"),
        ("symbol,value\nAAA,0", "has no holdings"),
    ],
)
def test_invalid_table_raises(write_table, text, message):
    with pytest.raises(DataError, match=message):
        read_holdings(write_table(text))


@pytest.mark.parametrize("name", ["XX0000000BB2", "Birch Co", "bbb", "SUM", "Birch Total Return"])
def test_equal_holding_is_not_total(name):
    assert read_holdings({"AAA": 0.5, name: 0.5})["symbol"].tolist() == ["AAA", name]


def test_integer_keys_are_symbols():
    assert read_holdings({7203: 0.5, 6758: 0.5})["symbol"].tolist() == ["7203", "6758"]
