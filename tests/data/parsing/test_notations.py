"""Fractional prices and ambiguous decimal marks."""

import numpy as np
import pandas as pd
import pytest

from candlecast.data import read
from candlecast.errors import DataError
from tests.markets import market

WALK = market(200, volatility=0.004)
FIELDS = ["Open", "High", "Low", "Close"]


def get_findings_by_code(prices):
    return {finding.code: finding for finding in prices.findings}


def write_closes(path, cells):
    pd.DataFrame({"Date": WALK["Date"][: len(cells)], "Close": cells}).to_csv(path / "x.csv", index=False)
    return path / "x.csv"


@pytest.mark.parametrize(
    ("mark", "endings"),
    [
        ("'", ["0", "5"]),
        ("-", ["0", "5"]),
        ("'", [""]),
        ("'", list("0257")),
        ("'", list("01235678")),
        ("-", list("0123+567")),
        ("-", list("0246")),
        ("-", ["", "+"]),
        ("'", [".0", ".25", ".5", ".75"]),
        ("-", ["", " 1/4", " 1/2", " 3/4"]),
        ("-", ["", "¼", "½", "¾"]),
    ],
)
@pytest.mark.parametrize("layout", ["bars", "no header", "wide"])
def test_32nds(mark, endings, layout, tmp_path):
    parts = len(endings)
    steps = (WALK[FIELDS] * 32 * parts).round().astype(int)
    cells = steps.map(lambda n: f"{n // parts // 32}{mark}{n // parts % 32:02}{endings[n % parts]}")
    if layout == "wide":
        cells = pd.DataFrame({"x": cells["Close"], "y": cells["Open"]})
    cells.set_index(WALK["Date"]).to_csv(tmp_path / "x.csv", header=layout != "no header")
    prices = read(tmp_path / "x.csv")
    np.testing.assert_array_equal(prices["x"].close, steps["Close"] / 32 / parts)
    assert "32nds" in get_findings_by_code(prices)["fractions"].message


def test_eighths(tmp_path):
    assert list(read(write_closes(tmp_path, ["998'6", "1001'2", "1002'0s"]))["x"].close) == [998.75, 1001.25, 1002]


def test_swiss_thousands_grouping(tmp_path):
    integer_prices = (WALK["Close"] * 110).round().astype(int)
    prices = read(write_closes(tmp_path, [f"{price:,}".replace(",", "'") for price in integer_prices]))
    np.testing.assert_array_equal(prices["x"].close, integer_prices)
    assert list(read(write_closes(tmp_path, ["987", "1'012", "1'020"]))["x"].close) == [987, 1012, 1020]


def test_ambiguous_or_unsupported_fraction_raises(tmp_path):
    path = write_closes(tmp_path, ["11'025", "11'110", "11'205"])
    with pytest.raises(DataError, match=r"32nds.*decimal='point'"):
        read(path)
    assert read(path, decimal="point")["x"].close[0] == 11_025
    with pytest.raises(DataError, match="not 32nds"):
        read(write_closes(tmp_path, ["1'25", "1'45", "1'63"]))


def test_invalid_32nd_produces_finding(tmp_path):
    cells = [f"{110 + n // 32}'{n % 32:02}0" for n in range(100)]
    prices = read(write_closes(tmp_path, [*cells, "113'950"]))
    assert prices["x"].close[-1] == 113 + 3 / 32
    assert "113'950" in get_findings_by_code(prices)["unreadable_rows"].message


def test_conventional_decimal_mark_produces_finding(tmp_path):
    path = write_closes(tmp_path, ["1,162", "1,170", "1,158"])
    finding = get_findings_by_code(read(path))["decimal_mark"]
    assert finding.matters
    assert finding.message == 'Read "1,162" as 1162, and so every price. If it is 1.162, give --decimal comma.'
    explicit = read(path, decimal="comma")
    assert explicit["x"].close[0] == 1.162
    assert "decimal_mark" not in get_findings_by_code(explicit)
    assert "decimal_mark" not in get_findings_by_code(read(write_closes(tmp_path, ["1,162", "1,170.5"])))


def test_inferred_code_page_produces_finding(tmp_path):
    (tmp_path / "x.csv").write_text("Дата;Тикер;Цена\n2024-01-02;Сбербанк;5\n2024-01-03;Сбербанк;6", "cp1251")
    assert "cp1251" in get_findings_by_code(read(tmp_path / "x.csv"))["code_page"].message
