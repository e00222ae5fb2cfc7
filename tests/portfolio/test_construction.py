"""Weights, cash, coverage, proxies and the common cutoff of a portfolio."""

import json

import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import DataError, SettingsError
from tests.markets import market
from tests.portfolio.portfolios import FAST_OPTIONS, SHARES, build_holdings, build_portfolio, get_closes, get_var

OPTION = "AAA250117C110"


@pytest.mark.parametrize(
    ("kind", "sizes", "fractions", "value"),
    [
        ("weight", [0.3, 0.3], [0.3, 0.3], None),
        ("weight", [1, -1], [1, -1], None),
        ("weight", [1.2, 0.8], [1.2, 0.8], None),
        ("weight", [60, 40], [0.6, 0.4], None),
        ("weight", ["30%", "-20%"], [0.3, -0.2], None),
        ("value", [1300, -300], [1.3, -0.3], 1000),
        ("value", [500, -500], [0.5, -0.5], 1000),
        ("value", [-750, -250], [-0.75, -0.25], 1000),
    ],
)
def test_weight_normalization(kind, sizes, fractions, value):
    account = build_portfolio(pd.DataFrame({"symbol": ["AAA", "BBB"], kind: sizes})).account
    assert (account.weights.tolist(), account.value) == (pytest.approx(fractions), value)


def test_lots_summed_by_side():
    lots = {"Ticker": ["AAA", "aaa", "BBB"], "Shares": [10, 20, 5], "Side": ["long", "", "Short"]}
    first, second = (SHARES[symbol]["Close"].iloc[-1] for symbol in ("AAA", "BBB"))
    assert build_portfolio(pd.DataFrame(lots)).account.value == pytest.approx(30 * first - 5 * second)


def test_zero_weight_needs_no_prices():
    assert list(build_portfolio(build_holdings(AAA=0.6, BBB=0.4, ZZZ=0)).prices) == ["AAA", "BBB"]


def test_cash_counts_in_value():
    account = build_portfolio(build_holdings("value", AAA=50_000, BBB=-40_000, CASH=90_000)).account
    assert (account.value, account.cash, account.weights.tolist()) == (100_000, 0.9, [0.5, -0.4])


def test_small_option_reported_as_uncovered():
    holdings = build_holdings("value", AAA=85_000, CASH=5000, **{OPTION: -10_000})
    result = cc.risk(SHARES, holdings=holdings, **FAST_OPTIONS)
    assert result.holdings["symbol"].tolist() == ["AAA"]
    assert result.summary["portfolio"]["value"] == 90_000
    assert f"cover 90.0% of the account. Not covered: {OPTION}." in " ".join(repr(result).splitlines()[:2])


@pytest.mark.parametrize(("size_column", "share"), [("value", "25%"), ("quantity", "an unknown part")])
def test_large_option_requires_exclusion(size_column, share):
    holdings = build_holdings(size_column, AAA=300, **{OPTION: 100})
    with pytest.raises(DataError, match=f"are {share} of the account") as raised:
        build_portfolio(holdings)
    assert raised.value.remedies == (("exclude", OPTION),)
    assert list(build_portfolio(holdings, exclude=OPTION.lower()).account.uncovered) == [OPTION]


def test_option_on_priced_share_not_taken_for_share():
    holdings = pd.DataFrame({"symbol": ["AAA", "BBB"], "asset class": ["STK", "OPT"], "value": [900, 100]})
    portfolio = build_portfolio(holdings)
    assert (list(portfolio.prices), portfolio.account.coverage) == (["AAA"], 0.9)


@pytest.mark.parametrize("name", ["AAA", "AAA Jan 17, 2025 110 Call"])
def test_offered_exclusion_keeps_shares(name):
    holdings = pd.DataFrame({"symbol": ["AAA", name], "asset class": ["STK", "OPT"], "value": [600, 400]})
    with pytest.raises(DataError) as raised:
        build_portfolio(holdings)
    account = build_portfolio(holdings, **dict(raised.value.remedies)).account
    assert (account.value, account.coverage) == (600, 0.6)


def test_exclusion_of_securities():
    holdings = build_holdings(AAA=0.5, BBB=0.2, ZZZ=0.3)
    account = build_portfolio(holdings, exclude=["bbb,ZZZ"]).account
    assert (account.weights.tolist(), account.coverage) == ([0.5], pytest.approx(0.5))
    with pytest.raises(SettingsError, match="exclude='YYY' is not a holding"):
        build_portfolio(holdings, exclude="YYY")


@pytest.mark.parametrize(("bar_count", "weight"), [(40, 0.02), (40, -0.02), (5, 0.02), (120, 0.05)])
def test_small_new_listing_gets_cautious_proxy(bar_count, weight):
    prices = SHARES | {"NEW": market(bar_count, 9, freq="B", volatility=0.03)}
    portfolio = build_portfolio(build_holdings(AAA=0.49, BBB=0.49, NEW=weight), prices)
    assert len(portfolio) == 500
    assert [finding.symbol for finding in portfolio.prices.findings if finding.code == "proxy"] == ["NEW"]
    assert 2 * abs(weight) < portfolio.factor_weights.sum() - 0.98 < 4.5 * abs(weight)


def test_new_listing_barely_changes_risk():
    prices = SHARES | {"NEW": market(40, 9, freq="B", volatility=0.02)}
    with_listing, without = (
        cc.risk(prices, holdings=build_holdings(AAA=0.49, BBB=0.49, NEW=weight), **FAST_OPTIONS) for weight in (0.02, 0)
    )
    assert 1.02 < get_var(with_listing, 1) / get_var(without, 1) < 1.08
    assert "NEW" in with_listing.holdings["symbol"].tolist()
    assert "Note: NEW: It has only 40 bars" in repr(with_listing)


@pytest.mark.parametrize("end", ["2024-06-26", "2024-01-31"])
def test_last_common_date_stated_first(end):
    prices = {"AAA": SHARES["AAA"], "OLD": market(300, end=end, freq="B")}
    result = cc.risk(prices, holdings=build_holdings("quantity", AAA=1, OLD=1), **FAST_OPTIONS)
    assert result.summary["portfolio"]["value"] == pytest.approx(
        sum(get_closes(frame)[end] for frame in prices.values())
    )
    assert repr(result).startswith(f"Warning: The risk is as of {end}, the last date")


@pytest.mark.parametrize(
    ("holdings", "prices", "message"),
    [
        (build_holdings(AAA=0.5, ZZZ=0.5), None, '"ZZZ" has no prices.*exclude'),
        (build_holdings(AAA=0.5, US0378331005=0.5), None, "is an ISIN.*symbol_map="),
        (build_holdings(AAA=0.5, NEW=0.5), market(40, freq="B"), "share only 40 bars.*exclude='NEW'"),
        (build_holdings(AAA=0.5, NEW=0.5), market(90, end="2020-01-31", freq="B"), "share only 0 bars"),
        (build_holdings(AAA=0.5, NEW=0.5), pd.DataFrame({"a": ["b"]}), '"NEW" has no usable prices'),
        (build_holdings(AAA=0.5, NEW=0.5), market(300, freq="h"), "interval='1d'"),
        (build_holdings(AAA=0.5, BBB=None), None, '"BBB" has no'),
        (build_holdings(AAA=0), None, "no holdings"),
        (build_holdings("value", CASH=100), None, "no holdings"),
    ],
)
def test_unusable_holding_raises(holdings, prices, message):
    with pytest.raises(DataError, match=message):
        build_portfolio(holdings, SHARES if prices is None else SHARES | {"NEW": prices})


def test_broker_exports_match_expected_values(shared):
    directory = shared / "faults"
    prices, expected = (
        cc.read(directory / "prices/market"),
        json.loads((directory / "holdings/expected.json").read_text()),
    )
    isin_map = {"XX0000000AA1": "AAA", "XX0000000BB2": "BBB"}
    rates = pd.DataFrame({"EURUSD": prices["AAA"].close / 100}, prices["AAA"].times)
    for name in expected.keys() - {"about"}:
        account = build_portfolio(directory / "holdings" / name, prices, symbol_map=isin_map, fx=rates).account
        values = {
            item.name: weight * account.value for item, weight in zip(account.holdings, account.weights, strict=True)
        }
        assert values == pytest.approx(
            {isin_map.get(key, key): value for key, value in expected[name]["values"].items()}
        ), name
        assert account.cash * account.value == pytest.approx(expected[name]["cash"]), name
        assert list(account.uncovered) == expected[name]["unpriced"], name
