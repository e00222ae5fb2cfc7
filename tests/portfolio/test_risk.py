"""End-to-end tests of `risk`: the table, the output files and the terminal text."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import candlecast as cc
from candlecast.api.portfolio import risk
from candlecast.cli.application import app
from candlecast.errors import CandlecastError, SettingsError
from candlecast.models.distribution import LEVELS, prediction_of
from candlecast.models.protocol import SingleSymbolModel
from tests.markets import market
from tests.paths.tracks import build_closes
from tests.portfolio.portfolios import FAST_OPTIONS, SHARES, build_holdings, build_portfolio, get_var

AUTO_OPTIONS = FAST_OPTIONS | {"models": "auto", "horizon": 10, "test_size": 3}


class Brownian(SingleSymbolModel):
    """The true distribution of `market`."""

    name = "brownian"

    def fit_symbol(self, bars, task):
        return {}

    def predict_symbol(self, fit, bars, cutoffs):
        quantiles = 0.01 * np.sqrt(np.arange(1, fit.task.horizon + 1))[:, None] * stats.norm.ppf(LEVELS)
        return prediction_of(np.tile(quantiles, (len(cutoffs), 1, 1)))


@pytest.fixture(scope="module")
def result():
    return risk(SHARES, holdings=build_holdings("value", AAA=30_000, bbb=-10_000), **FAST_OPTIONS)


def test_table_uses_current_weights(result):
    table = result.table
    assert list(table) == ["model", "cutoff", "step", "level", "var", "es", "loss"]
    assert list(table["model"].unique()) == ["naive", "historical", "filtered", "garch"]
    assert len(table) == 4 * 61 * 2 * 3
    assert ((table["es"] >= table["var"]) & (table["var"] > 0)).all()
    closes = pd.DataFrame({symbol: SHARES[symbol].set_index("Date")["Close"] for symbol in ("AAA", "BBB")})
    for step, rows in table.groupby("step"):
        loss = (1 - closes.shift(-step) / closes) @ [1.5, -0.5]
        np.testing.assert_allclose(rows["loss"], loss[rows["cutoff"]], atol=1e-12)
    assert list(result.assessment.run.prices) == ["AAA", "BBB"]


def test_amounts_contributions_and_worst_periods(result):
    (row,) = (entry for entry in result.summary["risk"][:6] if (entry["step"], entry["level"]) == (5, 0.025))
    assert row["es_money"] == pytest.approx(20_000 * row["es"])
    assert result.holdings["es"].sum() == pytest.approx(row["es"], rel=1e-5)
    assert result.holdings["share"].tolist() == pytest.approx([0.9, 0.1], abs=0.1)
    gains = 30_000 * SHARES["AAA"]["Close"].pct_change() - 10_000 * SHARES["BBB"]["Close"].pct_change()
    worst = result.summary["worst_periods"][0]
    assert worst["loss_money"] == pytest.approx(-gains.min())
    assert worst["to"] == f"{SHARES['AAA']['Date'][gains.idxmin()]:%Y-%m-%d}"


@pytest.mark.parametrize(("second", "weight", "deviation"), [(1, 0.5, 0.5**0.5), (0, 0.5, 1), (0, -0.25, 0.25)])
def test_brownian_prices_match_closed_form(second, weight, deviation):
    prices = {"AAA": market(1500), "BBB": market(1500, second)}
    options = FAST_OPTIONS | {"models": Brownian(), "test_size": 5}
    live_rows = risk(prices, holdings=build_holdings(AAA=0.5, BBB=weight), **options).summary["risk"][:6]
    for row in live_rows:
        z, scale = stats.norm.isf(row["level"]), 0.01 * deviation * row["step"] ** 0.5
        assert row["var"] == pytest.approx(z * scale, rel=0.12)
        assert row["es"] == pytest.approx(stats.norm.pdf(z) / row["level"] * scale, rel=0.15)


def test_risk_has_no_lookahead():
    prices = {"AAA": SHARES["AAA"], "COIN": market(700, 5)}
    crashed = {symbol: frame[["Date", "Close"]].copy() for symbol, frame in prices.items()}
    original = {symbol: frame.copy() for symbol, frame in crashed.items()}
    for frame in crashed.values():
        frame.loc[frame["Date"] > "2024-06-03", "Close"] *= 0.9
    before, after = (
        risk(source, holdings=build_holdings(AAA=0.5, COIN=0.5), **FAST_OPTIONS).table for source in (original, crashed)
    )
    early = before["cutoff"] <= "2024-06-03"
    pd.testing.assert_frame_equal(before[early].drop(columns="loss"), after[early].drop(columns="loss"))
    assert not before.equals(after)


def test_coin_weekend_included_in_monday_step():
    coin = market(700, 5, end="2024-06-30")
    portfolio = build_portfolio(build_holdings(AAA=0, BBB=0.5, COIN=0.5), SHARES | {"COIN": coin})
    friday = np.array([len(portfolio) - 6, len(portfolio) - 1])
    assert portfolio.count_factor_steps(friday, 1).tolist() == [[1, 3], [1, 3]]
    assert portfolio.count_factor_steps(friday - 1, 5).tolist() == [[5, 7], [5, 7]]
    closes = coin.set_index("Date")["Close"]
    assert portfolio.compute_returns(friday, 1)[0, 1] == pytest.approx(closes["2024-06-24"] / closes["2024-06-21"] - 1)


def test_outlook_matches_closed_form():
    options = FAST_OPTIONS | {"models": Brownian(), "test_size": 5}
    outlook = risk(SHARES, holdings=build_holdings("value", AAA=500, CASH=500), **options).outlook
    assert outlook["time"].tolist() == pd.bdate_range("2024-07-01", periods=5).tolist()
    assert outlook["p_loss"].to_numpy() == pytest.approx(0.5, abs=0.001)
    expected = 500 + 500 * np.exp(0.01 * np.sqrt(outlook[["step"]].to_numpy()) * stats.norm.ppf([0.05, 0.5, 0.95]))
    assert outlook[["q0.05", "q0.5", "q0.95"]].to_numpy() == pytest.approx(expected, abs=0.01)


def test_split_holding_has_same_risk():
    whole = risk(SHARES, holdings=build_holdings(AAA=1), **AUTO_OPTIONS)
    split = risk(dict.fromkeys("AB", SHARES["AAA"]), holdings=build_holdings(A=0.5, B=0.5), **AUTO_OPTIONS)
    assert [get_var(split, step) / get_var(whole, step) for step in (1, 10)] == pytest.approx([1, 1], abs=0.02)


def test_perfect_hedge_has_no_risk_shares():
    result = risk(dict.fromkeys("AB", SHARES["AAA"]), holdings=build_holdings(A=0.5, B=-0.5), **FAST_OPTIONS)
    assert get_var(result, 5) < 1e-3
    assert result.holdings[["share", "share_one_bar"]].isna().all(axis=None)
    for text in (repr(result), result.to_html()):
        assert "nearly cancel" in text


def test_lagged_hedge_risk_matches_closed_form():
    common, noise = np.random.default_rng(0).normal(0, 0.015, (2, 500))
    follower = 0.8 * np.roll(common, 1) + 0.6 * noise
    prices = {"WEST": build_closes(SHARES["AAA"], common), "EAST": build_closes(SHARES["AAA"], follower)}
    result = risk(prices, holdings=build_holdings(WEST=0.5, EAST=-0.5), **AUTO_OPTIONS)
    assert get_var(result, 10) / get_var(result, 1) == pytest.approx(np.sqrt(10 - 9 * 0.8), rel=0.12)


def test_sell_off_margin_only_for_correlated_holdings():
    common, *noise = np.random.default_rng(1).normal(0, 0.01, (7, 500))
    tail_ratios = []
    for loading in (0, 1):
        prices = {f"S{index}": build_closes(SHARES["AAA"], loading * common + noise[index]) for index in range(6)}
        result = risk(prices, holdings=build_holdings(**dict.fromkeys(prices, 1 / 6)), **AUTO_OPTIONS)
        tail_ratios.append(get_var(result, 10) / get_var(result, 1) / np.sqrt(10))
    assert tail_ratios[0] == pytest.approx(1, abs=0.1)
    assert tail_ratios[1] > 1.1


def test_long_horizon_bounded_and_reported_untested():
    prices = {symbol: market(800, seed, volatility=0.08) for seed, symbol in enumerate("AB")}
    result = risk(prices, holdings=build_holdings(A=0.5, B=0.5), **AUTO_OPTIONS | {"horizon": 252, "test_size": 30})
    assert 0.9 < result.table[["var", "es"]].max(axis=None) <= 1
    assert "The horizon of 252 days is untested" in " ".join(repr(result).split())


def test_five_years_points_to_monthly_bars():
    with pytest.raises(SettingsError, match="interval='1mo' with horizon=60"):
        risk(SHARES, holdings=build_holdings(AAA=1), horizon=1260)


def test_paths_chart_range_follows_quantiles(result):
    low, high = result.plot("paths").layout.yaxis.range
    last_row = result.outlook.iloc[-1]
    assert low < 20_000 * (1 - get_var(result, 5)) < last_row["q0.95"] < high < 2 * last_row["q0.95"] - 20_000


@pytest.mark.parametrize("options", [{"holdings": None}, {"column": "high"}, {"target": "AAA"}])
def test_invalid_options_raise(options):
    with pytest.raises(SettingsError) as raised:
        risk(SHARES, **{"holdings": build_holdings(AAA=1)} | options)
    assert f"--{next(iter(options))}" in raised.value.message


def test_terminal_output(result):
    text = " ".join(repr(result).split())
    assert "net value, longs less shorts, 20,000" in text
    assert "one currency" in text
    row = result.summary["risk"][3]
    assert f"more than {row['var']:.2%} ({row['var_money']:,.0f}) in 5 trading days" in text
    assert text.index("In 5 trading days, the median value") < text.index("1 trading day")
    assert len(repr(result).splitlines()) <= 40


def test_saved_outputs_not_read_as_sources(result, tmp_path):
    SHARES["AAA"].to_csv(tmp_path / "AAA.csv", index=False)
    result.save(tmp_path)
    result.save(tmp_path)
    saved = pd.read_csv(tmp_path / "risk.csv", parse_dates=["cutoff"])
    pd.testing.assert_frame_equal(saved, result.table, check_dtype=False)
    outlook = pd.read_csv(tmp_path / "outlook.csv", parse_dates=["cutoff", "time"]).drop(columns="currency")
    pd.testing.assert_frame_equal(outlook, result.outlook.drop(columns="currency"), check_dtype=False)
    assert json.loads((tmp_path / "summary.json").read_text()) == result.summary
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count('<div class="chart"') == 4
    prices = cc.read(tmp_path)
    assert (list(prices), [finding for finding in prices.findings if finding.code == "unreadable"]) == (["AAA"], [])


def test_output_preserves_holdings_file(tmp_path):
    (file := tmp_path / "risk.csv").write_text("symbol,weight\nAAA,1\n")
    with pytest.raises(CandlecastError, match=r"risk\.csv"):
        risk(SHARES, holdings=file, out=tmp_path, **FAST_OPTIONS)
    assert file.read_text() == "symbol,weight\nAAA,1\n"


def test_horizon_date_counts_common_sessions():
    prices = {"AAA": SHARES["AAA"], "COIN": market(700, 5)}
    options = FAST_OPTIONS | {"horizon": "2024-07-03", "test_size": 5}
    assert risk(prices, holdings=build_holdings(AAA=0.5, COIN=0.5), **options).table["step"].max() == 3


def test_auto_tracks_correlation_jump_and_scales_with_leverage():
    """Eight independent shares become perfectly correlated, with unchanged volatility."""
    rng = np.random.default_rng(0)
    returns = rng.normal(0, 0.01, (700, 8))
    returns[-30:] = returns[-30:, :1]
    closes = pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), pd.date_range(end="2024-06-28", periods=700))
    prices = {f"S{number}": closes[number].rename("close") for number in closes}
    options = FAST_OPTIONS | {"models": "auto", "horizon": 1, "test_size": 3}
    unlevered, levered = (
        risk(prices, holdings=build_holdings(**dict.fromkeys(prices, size)), **options).summary["risk"][2]["var"]
        for size in (1 / 16, 1 / 8)
    )
    assert levered == pytest.approx(2 * unlevered)
    assert levered == pytest.approx(1.645 * returns[-30:].std(), rel=0.3)


def test_risk_command(tmp_path):
    SHARES["AAA"].to_csv(tmp_path / "AAA.csv", index=False)
    build_holdings("quantity", AAA=-10).to_csv(file := tmp_path / "holdings.csv", index=False)
    options = ["--holdings", str(file), "--models", "naive", "--test-size", "30", "--jobs", "1"]
    invocation = CliRunner().invoke(app, ["risk", str(tmp_path), *options, "--json", "--out", str(tmp_path / "out")])
    assert json.loads(invocation.stdout)["portfolio"]["value"] == pytest.approx(10 * SHARES["AAA"]["Close"].iloc[-1])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "outlook.csv",
        "report.html",
        "risk.csv",
        "summary.json",
    ]
