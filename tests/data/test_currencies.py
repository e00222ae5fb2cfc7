"""Tests of currency codes and their propagation to `Bars`."""

from dataclasses import replace

import pytest

from candlecast.data import read
from candlecast.data.currencies import get_suffix_currency, parse_currency_column, resolve_currency, to_major_unit
from candlecast.data.prices import Prices
from tests.markets import market


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("GBp", ("GBP", 0.01)),
        ("gbx", ("GBP", 0.01)),
        ("gbp", ("GBP", 1)),
        ("GBP", ("GBP", 1)),
        ("ZAc", ("ZAR", 0.01)),
        ("ILa", ("ILS", 0.01)),
        ("KWF", ("KWD", 0.001)),
        ("USDT", ("USD", 1)),
    ],
)
def test_major_unit(code, expected):
    assert to_major_unit(code) == expected


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [("BP.L", "GBp"), ("7203.t", "JPY"), ("NPN.JSE", "ZAc"), ("BMW.MU", "EUR"), ("BRK.B", None), ("MU", None)],
)
def test_suffix_currency(symbol, expected):
    assert get_suffix_currency(symbol) == expected


def test_stated_currency_overrides_suffix_and_survives_cleaning():
    bars = read({"CSPX.L": market(300)})["CSPX.L"]
    assert (bars.currency, resolve_currency(bars)) == (None, "GBp")
    weekly = read(Prices([replace(bars, currency="USD")]), interval="1w")["CSPX.L"]
    assert resolve_currency(weekly[:10]) == "USD"


@pytest.mark.parametrize(
    ("cells", "expected"), [(["GBp", None, " GBp", ""], "GBp"), (["USD", "EUR"], None), (["Bitcoin"], None), ([], None)]
)
def test_currency_column(cells, expected):
    assert parse_currency_column(cells) == expected
