import pytest

from candlecast.data.tables.levels import read_levels
from candlecast.errors import CandlecastError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Symbol,Side,Stop Loss %\nAAA,Long,4", {"side": "long", "stop": "4%"}),
        ("Ticker;B/S;SL;TP\nAAA;S;+2,5 %;-5 %", {"side": "short", "stop": "+2.5%", "take": "-5%"}),
        ('symbol,stop,target\nAAA,"$1,050",2 x ATR', {"stop": 1050, "take": "2atr"}),
        ("symbol,Stop (ATR),above\nAAA,-2,+1.5atr", {"stop": "-2atr", "above": "+1.5atr"}),
    ],
)
def test_level_notations(write_table, text, expected):
    assert read_levels(write_table(text)).levels == {"AAA": expected}


@pytest.mark.parametrize("rows", ["ZZZ,,soon,", "ZZZ,,-5,", "ZZZ,up,5,", "ZZZ,,5,\nZZZ,,6,", "ZZZ,long,9,8", "ZZZ,,,8"])
def test_invalid_row_raises_only_for_its_symbol(write_table, rows):
    table = read_levels(write_table(f"symbol,side,stop,take\nAAA,long,95,\n{rows}"))
    assert list(table.levels) == ["AAA"]
    assert "unread_rows" in {finding.code for finding in table.validate(["AAA"])}
    with pytest.raises(CandlecastError, match=r"line \d|ZZZ"):
        table.validate(["AAA", "zzz"])


@pytest.mark.parametrize(
    ("text", "code"),
    [("symbol,stop %\nAAA,-0.04", "level_unit"), ("symbol,stop,trailing stop\nAAA,95,3", "unused_column")],
)
def test_doubtful_column_is_reported(write_table, text, code):
    assert [finding.code for finding in read_levels(write_table(text)).findings if finding.matters] == [code]
