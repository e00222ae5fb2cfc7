"""Shocks and replays."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import SettingsError
from candlecast.portfolio.stress import apply_shocks, replay_period
from candlecast.specs.portfolio import RiskOptions
from tests.paths.tracks import build_closes
from tests.portfolio.portfolios import FAST_OPTIONS, SHARES, build_holdings, build_portfolio, get_closes
from tests.portfolio.test_currencies import PER_EURO

COMMON, NOISE = np.random.default_rng(3).normal(0, 0.01, (2, 500))
PRICES = SHARES | {
    "INDEX": build_closes(SHARES["AAA"], COMMON),
    "BETA": build_closes(SHARES["AAA"], 2 * COMMON + 0.5 * NOISE),
}
PERIOD = date(2023, 1, 7), date(2023, 3, 1)  # from a Saturday


def test_shock_moves_holdings_by_beta():
    portfolio = build_portfolio(build_holdings(BETA=0.5, CCC=0.5), PRICES)
    scenario = apply_shocks(portfolio, cc.read(PRICES), {"index": -0.1})
    assert scenario.returns == pytest.approx([0.9**2 - 1, 0], abs=0.015)


def test_currency_shock_applies_with_price_shock():
    holdings = build_holdings(AAA=1).assign(currency="JPY")
    portfolio = build_portfolio(holdings, currency="EUR", fx=PER_EURO)
    assert apply_shocks(portfolio, cc.read(SHARES), {"JPY": -0.1, "AAA": 0.2}).returns == pytest.approx([0.08])


def test_replay_estimates_holding_without_prices():
    portfolio = build_portfolio(build_holdings(BETA=0.5, INDEX=0.5), PRICES | {"BETA": PRICES["BETA"][-300:]})
    scenario, closes = replay_period(portfolio, PERIOD), get_closes(PRICES["INDEX"])
    assert scenario.estimated == ["BETA"]
    assert np.log1p(scenario.returns) == pytest.approx(
        np.log(closes["2023-03-01"] / closes["2023-01-06"]) * np.r_[2, 1], rel=0.1
    )


def test_scenarios_in_result():
    holdings = build_holdings("value", AAA=30_000, BBB=-10_000)
    result = cc.risk(SHARES, holdings=holdings, shock="AAA=-20%,BBB=+10%", replay=PERIOD, **FAST_OPTIONS)
    closes = pd.DataFrame({symbol: get_closes(SHARES[symbol]) for symbol in ("AAA", "BBB")})
    replay_losses = (1 - closes.loc["2023-03-01"] / closes.loc["2023-01-06"]) * [30_000, -10_000]
    assert result.stress["loss_money"].tolist() == pytest.approx([6000, 1000, *replay_losses])
    for text in (repr(result), result.to_html()):
        assert "Shock of AAA -20%, BBB +10%: a loss of 35.00% (7,000)" in text


@pytest.mark.parametrize("shock", ["AAA=-20%", ["AAA = -0.2"], {"AAA": -0.2}, {"AAA": "-20%"}])
def test_shock_forms(shock):
    assert RiskOptions.from_keywords({"shock": shock}, source=SHARES).shock == {"AAA": -0.2}


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("shock", "AAA=-20"),
        ("shock", "AAA=-100%"),
        ("shock", "ZZZ=-5%"),
        ("replay", "2024-03-01:2024-01-01"),
        ("replay", "2008-09-01:2008-10-01"),
        ("replay", "2024-06-01:2025-01-01"),
    ],
)
def test_invalid_scenario_raises(option, value):
    with pytest.raises(SettingsError) as raised:
        cc.risk(SHARES, holdings=build_holdings(AAA=1), **{option: value}, **FAST_OPTIONS)
    assert raised.value.option == option
