import zipfile
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest

from candlecast.data.parsing.numbers import parse_typed_number
from candlecast.data.parsing.times import parse_typed_date
from candlecast.data.tables.columns import SYMBOL, Column, Layout
from candlecast.data.tables.records import read_records
from candlecast.data.tables.symbols import match_symbols, normalize_ticker
from candlecast.errors import DataError
from candlecast.specs.source import SourceSpec

LAYOUT = Layout("holdings", {"symbol": SYMBOL, "date": Column("date,day"), "value": Column("*value")}, [["symbol"]])


def read_table(source, **options):
    [records] = read_records(source, LAYOUT, SourceSpec(**options)).tables
    return records


def parse_all(records):
    values, times = records.parse_numbers("value"), records.parse_dates("date")
    records.raise_errors(range(len(records)))
    return values.tolist(), times.wall.view("M8[ns]").astype("M8[D]").astype(str).tolist()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("symbol,date,value\nAAA,2024-03-01,1250.5\nBBB,2024-03-25,-3\nTotal,,1247.5\n", "utf-8"),
        ('My book\r\n\r\nTicker,DAY,Market Value ($)\r\nAAA,3/1/2024,"$1,250.50"\r\n,,\r\nbbb,3/25/24,$ (3)', "utf-16"),
        ("Symbol;Date;Value\n aaa ;01.03.24;1.250,50 €\nBBB;25.03.24;3,00-\n", "cp1252"),
        ("value\tnote\tsymbol\tdate\n1250.5\ta, b\tAAA\t1 Mar 2024\n-3\t\tBBB\t20240325\n", "utf-8-sig"),
        ('symbol,date,value\n="AAA",45352,1250.5\nBBB,"March 25, 2024 at 4 PM EST",\u22123\n', "utf-8"),
    ],
)
def test_notation_variants(write_table, text, encoding):
    records = read_table(write_table(text, encoding))
    assert [symbol.upper() for symbol in records.get_symbols()] == ["AAA", "BBB"]
    assert parse_all(records) == ([1250.5, -3], ["2024-03-01", "2024-03-25"])


def test_symbols_in_frame_index():
    records = read_table(pd.DataFrame({"value": [1.234, np.nan]}, index=["NA", "B"]))
    assert records.get_symbols() == ["NA", "B"]
    np.testing.assert_array_equal(records.parse_numbers("value"), [1.234, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,value\n\nA,1\nB,lots\n", 'line 4: "lots" is not a number'),
        ("Title\n\nsymbol;value\nA;7\n\nB;1.250\n", "line 6: .* thousands separator"),
        ("symbol,value\nA,60.000 €\nB,40.000 €\n", "line 2: .* thousands separator"),
        ("symbol,value\nA,1,5\n", "line 2 has more cells"),
        ("symbol,date\nA,01/02/2024\nB,01/03/2024\nC,01/04/2024\n", "line 2: .* may be 2024-02-01 or 2024-01-02"),
        ("symbol,date\nA,2024-01-02\nB,soon\n", 'line 3: "soon" is not a date'),
        ("symbol,date\nA,Jul 25\n", "day, month and year"),
        ("symbol,date\nA,2024-01-02\nB,2024-02-30\n", 'line 3: "2024-02-30" is not a date'),
        ("symbol,date\nA,13/01/2024\nB,01/14/2024\n", 'line 3: "01/14/2024" is not a date'),
        ("A,1\n", "no column headed symbol"),
        ("", "is empty"),
    ],
)
def test_error_includes_line_number(write_table, text, message):
    with pytest.raises(DataError, match=message):
        parse_all(read_table(write_table(text)))


def test_options_resolve_only_ambiguous_cells(write_table):
    options = {"decimal": "comma", "date_order": "dmy"}
    ambiguous, clear = "symbol,date,value\nA,01/02/2024,60.000 €\n", "symbol,date,value\nA,01/25/2024,0.6\n"
    assert parse_all(read_table(write_table(ambiguous), **options)) == ([60_000], ["2024-02-01"])
    assert parse_all(read_table(write_table(clear), **options)) == ([0.6], ["2024-01-25"])


def test_magnitude_is_no_evidence_of_grouping(write_table):
    assert parse_all(read_table(write_table("symbol,value\nA,300\nB,12.345\n")))[0] == [300, 12.345]


def test_typed_values():
    assert [parse_typed_number(text) for text in ("1,050", "1.050", "1,5", "$ (1,234.50)")] == [
        1050,
        1.05,
        1.5,
        -1234.5,
    ]
    assert parse_typed_date("11 Dec 2024") == date(2024, 12, 11)
    with pytest.raises(DataError, match="may be"):
        parse_typed_date("11/12/2024")


def test_normalized_symbol_match_requires_uniqueness():
    matches = match_symbols(["brk/b", "5930", "ab", "A-B", "X"], ["BRK-B", "005930", "A-B", "AB"])
    assert matches == {"brk/b": "BRK-B", "5930": "005930", "ab": None, "A-B": "A-B", "X": None}


def test_vendor_marks_are_removed():
    texts = ["TREE UW", "BP/ LN Equity", "NASDAQ:AAPL", "VOD:xlon", "SPAXX**", "BRK B", "BTC/USDT"]
    assert list(map(normalize_ticker, texts)) == ["TREE", "BP.L", "AAPL", "VOD.L", "SPAXX", "BRK B", "BTC/USDT"]


@pytest.mark.parametrize(
    ("text", "last_line"),
    [
        ('symbol,note,value\nA,"first\n\nsecond",1\nB,,2\n', 5),
        ("Title\n" * 30 + "symbol;value\nA;1\nB;2\n", 33),
        ("Account; 1; 2\nsymbol,value,note\nA,1,a;b\nsymbol,value,note\n# x, y, z, w\nB,2,c;d\n", 6),
        ("symbol  value\nA 1\nB 2\n", 3),
        ("symbol\nA\nB\n", 3),
    ],
)
def test_delimiter_and_header_detection_preserves_line_numbers(write_table, text, last_line):
    records = read_table(write_table(text))
    assert records.get_symbols() == ["A", "B"]
    assert records.format_location(1).endswith(f"line {last_line}")


def test_unused_notable_column_is_reported(write_table):
    records = read_table(write_table("symbol,value,Trade Side,note\nA,1,x,y\n"))
    assert [("Trade Side" in finding.message) for finding in records.findings if finding.matters] == [True]


def test_workbook_cells_keep_percent_and_currency_formats(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Cover"])
    sheet = book.create_sheet("Data")
    sheet.append([None])
    sheet.append([None, "Ticker", "Value"])
    for number_format in ("0%", "0.0%;(0.0%)", '0.0"%"', "[$€-407]#,##0", '"$"#,##0', "General"):
        sheet.append([None, "A", 0.07])
        sheet.cell(sheet.max_row, 3).number_format = number_format
    book.save(tmp_path / "book.xlsx")
    records = read_table(tmp_path / "book.xlsx")
    assert records.get_texts("value") == ["7%", "7%", "0.07", "€0.07", "$0.07", "0.07"]
    assert records.format_location(0).endswith("sheet Data, row 3")


def test_open_document_percent_cells(tmp_path):
    def format_row(*cells):
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    percentage = '<table:table-cell office:value-type="percentage" office:value="0.6"/>'
    gap = '<table:table-cell table:number-columns-repeated="2"/>'
    rows = format_row(text("symbol"), gap, text("value")) + format_row(text("A"), gap, percentage)
    spaces = (
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
            f'<table:table table:name="S">{rows}</table:table></office:spreadsheet></office:body>'
            "</office:document-content>",
        )
    assert read_table(tmp_path / "book.ods").get_texts("value") == ["60%"]
