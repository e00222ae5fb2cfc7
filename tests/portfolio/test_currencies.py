"""Portfolios in several currencies, against separate calculations in pandas."""

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import DataError
from tests.markets import market
from tests.portfolio.portfolios import FAST_OPTIONS, SHARES, build_holdings, build_portfolio, get_closes, get_var

PRICES = {"AAA.L": SHARES["AAA"], "BBB": SHARES["BBB"], "7203.T": SHARES["CCC"]}
PER_EURO = pd.DataFrame(
    {
        code: get_closes(market(600, seed, end="2024-07-31", freq="B", volatility=0.005)) * level / 100
        for seed, (code, level) in enumerate({"USD": 1.1, "JPY": 160, "GBP": 0.85}.items(), 10)
    }
).drop(pd.Timestamp("2024-05-01"))


def compute_reference(closes, quantities, currencies, per_euro, base):
    """Return the value, and the one-bar losses of today's weights by cutoff."""
    rates = per_euro.assign(EUR=1.0).reindex(closes.index, method="ffill")
    values = closes * quantities * rates[currencies].rdiv(rates[base], axis=0).to_numpy()
    value = values.iloc[-1].sum()
    return value, (1 - values.shift(-1) / values) @ (values.iloc[-1] / value)


@pytest.mark.parametrize("base", ["EUR", "USD"])
def test_value_and_losses_match_pandas(base):
    holdings = build_holdings("quantity", **{"AAA.L": 9000, "BBB": -20, "7203.T": 3000, "CASH": 4000})
    holdings["currency"] = ["", "", "", "GBP"]
    result = cc.risk(PRICES, holdings=holdings, currency=base.lower(), fx=PER_EURO, **FAST_OPTIONS)
    closes = pd.DataFrame({symbol: get_closes(frame) for symbol, frame in PRICES.items()}).assign(CASH=1.0)
    value, losses = compute_reference(closes, [90, -20, 3000, 4000], ["GBP", "USD", "JPY", "GBP"], PER_EURO, base)
    assert result.summary["portfolio"]["value"] == pytest.approx(value)
    rows = result.table.query("step == 1")
    np.testing.assert_allclose(rows["loss"], losses[rows["cutoff"]], atol=1e-12)
    assert f"{value:,.0f} {base}" in " ".join(repr(result).split())


def test_foreign_cash_has_rate_risk():
    holdings = pd.DataFrame({"symbol": ["CASH", "CASH"], "value": [160_000, 1000], "currency": ["JPY", "EUR"]})
    result = cc.risk(SHARES, holdings=holdings, currency="EUR", fx=PER_EURO, **FAST_OPTIONS)
    (holding,), (currency,) = result.summary["holdings"], result.summary["currencies"]
    yen_value = 160_000 / PER_EURO.loc["2024-06-28", "JPY"]
    assert (holding["symbol"], holding["weight_money"]) == ("CASH (JPY)", pytest.approx(yen_value))
    assert get_var(result, 1) == pytest.approx(2.33 * 0.005 * holding["weight"], rel=0.25)
    assert currency["es"] == pytest.approx(holding["es"], rel=1e-4)


@pytest.mark.parametrize(("account_column", "expected"), [("value", 100 + 16_000 / 160), ("value in EUR", 16_100)])
def test_value_converted_unless_in_account_currency(account_column, expected):
    holdings = pd.DataFrame({"symbol": ["AAA", "BBB"], account_column: [100, 16_000], "currency": ["EUR", "JPY"]})
    rates = PER_EURO / PER_EURO.loc["2024-06-28"] * [1.1, 160, 0.85]
    portfolio = build_portfolio(holdings, currency="EUR", fx=rates)
    assert (portfolio.account.value, list(portfolio.prices)) == (pytest.approx(expected), ["AAA", "BBB", "JPY/EUR"])


def test_pence_need_no_rates():
    holdings = build_holdings("quantity", **{"AAA.L": 1000, "BBB.L": 1000}).assign(currency=["GBp", "GBP"])
    account = build_portfolio(holdings, {"AAA.L": SHARES["AAA"], "BBB.L": SHARES["AAA"]}).account
    assert (account.value, account.currency) == (pytest.approx(1010 * SHARES["AAA"]["Close"].iloc[-1]), "GBP")


@pytest.mark.parametrize(
    ("holdings", "options"),
    [
        (build_holdings("quantity", **{"AAA.L": 1, "BBB": 1}), {}),
        (build_holdings("weight", **{"AAA.L": 0.5, "7203.T": 0.5}), {}),
        (build_holdings("value", **{"AAA.L": 1}), {"currency": "EUR"}),
        (build_holdings("value", BBB="$60000", CCC="¥6000000"), {}),
    ],
)
def test_different_currencies_require_rates(holdings, options):
    with pytest.raises(DataError, match="need exchange rates") as raised:
        build_portfolio(holdings, SHARES | PRICES, **options)
    assert raised.value.option == "fx"


def test_base_currency_labels_unknown_prices():
    assert build_portfolio(build_holdings("value", AAA=1), currency="CHF").account.currency == "CHF"


def test_rates_ending_early_set_cutoff():
    portfolio = build_portfolio(build_holdings(**{"AAA.L": 1}), PRICES, currency="EUR", fx=PER_EURO[:"2024-06-14"])
    assert portfolio.index.times[-1] == pd.Timestamp("2024-06-14")
    assert (portfolio.prices.findings[0].symbol, portfolio.prices.findings[0].code) == ("GBP/EUR", "ends_early")


def test_real_shares_in_three_currencies(shared):
    currencies = {"SPY": "USD", "NESN.SW": "CHF", "MC.PA": "EUR"}
    paths, rates = [shared / f"data/daily/{symbol}.csv" for symbol in currencies], shared / "corpus/eurofxref-hist.zip"
    holdings = pd.DataFrame(
        {"symbol": [*currencies, "CASH"], "quantity": [200, 300, 50, 2e6], "currency": [*[""] * 3, "JPY"]}
    )
    result = cc.risk(
        paths,
        holdings=holdings,
        currency="EUR",
        fx=rates,
        horizon=1,
        test_size=500,
        jobs=1,
        progress=False,
    )
    frames = {path.stem: pd.read_csv(path).rename(columns=str.title) for path in paths}
    closes, adjusted = (
        pd.DataFrame(
            {
                symbol: frame.set_index(pd.to_datetime(frame["Date"].str[:10]))[column]
                for symbol, frame in frames.items()
            }
        )
        .dropna()
        .assign(CASH=1.0)
        for column in ("Close", "Adj Close")
    )
    per_euro = pd.read_csv(rates, index_col=0, parse_dates=True).sort_index()
    total_return_closes = adjusted * closes.iloc[-1] / adjusted.iloc[-1]
    codes = [*currencies.values(), "JPY"]
    value, losses = compute_reference(total_return_closes, holdings["quantity"].to_numpy(), codes, per_euro, "EUR")
    assert result.summary["portfolio"]["value"] == pytest.approx(value)
    rows = result.table.query("model == 'auto' and level == 0.01")
    np.testing.assert_allclose(rows["loss"], losses[rows["cutoff"]], atol=1e-5)
    assert (result.tests.query("model == 'auto' and level != 0.025")["kupiec_p"] > 0.05).all()
