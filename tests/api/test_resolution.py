"""Options that depend on the prices: inputs from other sources, and a horizon that is a date."""

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.api.resolution import Resolver
from candlecast.errors import CandlecastError
from candlecast.specs.options import ForecastOptions
from tests.markets import market

SHARE = market(300, freq="B")  # It ends on Friday 2024-06-28.
SPREAD = pd.Series(np.round(np.sin(np.arange(300)), 1), SHARE["Date"].to_numpy(), name="Spread")
QUICK = {"models": "naive", "backtest": False, "progress": False}


def resolve_options(source, **options):
    resolver = Resolver(source, ForecastOptions.from_keywords(options, source=source))
    prices, settings = resolver.resolve(resolver.read(source))
    return next(iter(prices.values())), (settings, resolver.input_paths)


@pytest.mark.parametrize("values", [SPREAD, (SPREAD > 0.8) * 1, 20 * 2.0 ** (SPREAD > 0.9)])
def test_input_with_unknown_close_time_is_lagged(tmp_path, values):
    values.rename("close").rename_axis("date").to_csv(path := tmp_path / "Spread.csv")
    bars, (settings, input_paths) = resolve_options(SHARE.assign(flag=1), inputs=f"flag,{path}")
    assert settings.inputs == ("flag", "spread")
    assert path in input_paths
    np.testing.assert_array_equal(bars.extras["spread"], values.shift())


def test_intraday_bar_excludes_same_day_close():
    hours = market(240, freq="h").assign(Date=lambda frame: frame["Date"].dt.tz_localize("UTC"))
    daily = pd.Series(np.arange(1.0, 31), pd.date_range("2024-06-01", periods=30, tz="UTC"))
    bars, _ = resolve_options(hours, inputs={"day": daily})
    np.testing.assert_array_equal(bars.extras["day"], pd.to_datetime(bars.ends).day - 1)


def test_column_takes_precedence_and_input_must_overlap():
    bars, _ = resolve_options(SHARE.assign(spread=7), inputs=SPREAD)
    assert (bars.extras["spread"] == 7).all()
    bars, _ = resolve_options(SHARE.assign(spread=[7] * 298 + [np.nan] * 2), inputs=SPREAD.to_frame())
    assert list(bars.extras["spread"][-3:]) == [7, *SPREAD[-3:-1]]
    with pytest.raises(CandlecastError, match="no value among the dates"):
        resolve_options(SHARE, inputs=SPREAD.shift(900, "D"))
    with pytest.raises(CandlecastError, match="In `inputs`: There is no file"):
        resolve_options(SHARE, inputs="absent.csv")


def test_saved_model_resolves_inputs_events_and_date_again(tmp_path):
    cc.forecast(SHARE.assign(flag=1), inputs=["flag", SPREAD], earnings="2024-07-02", save=tmp_path, **QUICK)
    assert "2024-07-02" not in (tmp_path / "model.json").read_text()
    again = {"source": SHARE.assign(flag=1), "load": tmp_path, **QUICK}
    run = cc.forecast(inputs=SPREAD, earnings="2024-07-03", horizon="2024-07-03", **again).run
    assert (run.settings.inputs, run.live[0].horizon) == (("flag", "spread"), 3)
    with pytest.raises(CandlecastError, match="also reads spread"):
        cc.forecast(**again)
    with pytest.raises(CandlecastError, match="Give 2024-07-12 or an earlier day"):
        cc.forecast(inputs=SPREAD, horizon="2024-07-15", **again)


def test_horizon_date_applies_per_symbol(tmp_path):
    source = {"share": SHARE, "coin": market(300), "gone": market(300, end="2020-01-31")}
    result = cc.forecast(source, horizon="2024-07-07", ledger=tmp_path / "ledger.db", **QUICK)
    assert result.run.settings.horizon == 9
    assert result.run.primary_table.groupby("symbol")["time"].max().to_dict() == {
        "coin": "2024-07-07",
        "share": "2024-07-05",
    }
    assert [finding.symbol for finding in result.run.findings if finding.code == "left_out"] == ["gone"]
    trials = cc.ledger(tmp_path / "ledger.db", source, progress=False).trials
    assert [trial.run.settings.horizon for trial in trials] == [5, 9]


@pytest.mark.parametrize(
    ("horizon", "message"),
    [("2024-06-30", "next bar of prices closes on 2024-07-01"), ("9999-01-01", "over 500 bars"), ("soon", "or a date")],
)
def test_unreachable_horizon_date_is_rejected(horizon, message):
    with pytest.raises(CandlecastError, match=message):
        resolve_options(SHARE, horizon=horizon)
