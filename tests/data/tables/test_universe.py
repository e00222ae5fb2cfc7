import pytest

from candlecast.data.tables.universe import read_universe
from candlecast.errors import DataError


@pytest.mark.parametrize(
    "text",
    [
        "symbol,start,end\nAAA,2020-01-02,2021-03-31\nbrk.b,2020-06-15,\nZZZ,never,",
        "Ticker;Date Added;Date Removed\nAAA;02.01.2020;31.03.2021\nBRK/B;15.06.2020;present",
        "AAA\t2020-01-02\t2021-03-31\nBRK.B\t2020-06-15\t9999-12-31",
    ],
)
def test_membership_notations(write_table, text):
    table = read_universe(write_table(text), symbols=["AAA", "BRK-B"])
    assert table.to_csv(index=False).split() == ["symbol,start,end", "AAA,2020-01-02,2021-03-31", "BRK-B,2020-06-15,"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,start,end\nAAA,2021-01-04,2020-01-02", "is before the start"),
        ("symbol,start\nAAA,never", "is not a date"),
        ("date,symbol\n2020-01-02,AAA", "no start or end"),
        ("symbol,start,end\n", "lists no members"),
    ],
)
def test_invalid_universe_raises(write_table, text, message):
    with pytest.raises(DataError, match=message):
        read_universe(write_table(text), symbols=["AAA"])
