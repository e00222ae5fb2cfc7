import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import ModelError
from candlecast.ranking import window_statistics
from candlecast.ranking.inputs import get_inputs
from candlecast.ranking.moves import Moves, MovingMean
from candlecast.ranking.panel import get_panel
from candlecast.ranking.rankers import build_targets
from candlecast.specs.network import FeatureSpec
from tests.panels import simulate_panel

PRICE_COLUMNS = ["open", "high", "low", "close"]


@pytest.fixture(scope="module")
def irregular_table():
    """A halt, a late listing, a thin symbol, and one whose prices are rounded to about a daily move."""
    table, rng = simulate_panel(13, 330), np.random.default_rng(0)
    table.loc[table.symbol == "S001", PRICE_COLUMNS] = table[PRICE_COLUMNS].round()
    is_absent = (table.symbol == "S002") & table.date.between("2020-11-02", "2020-11-20")
    is_absent |= (table.symbol == "S003") & (table.date < "2020-12-01")
    is_absent |= (table.symbol == "S004") & (rng.random(len(table)) < 0.3)
    return table[~is_absent].sort_values(["symbol", "date"])


def compute_expected_statistics(bars, window):
    """`bars` has one symbol's log values up to the cutoff, indexed by bar."""
    changes = bars.diff().fillna(0)
    is_inside = bars.index > bars.index[-1] - window
    bars, changes, close = bars[is_inside], changes[is_inside], bars.close.iloc[-1]
    times = pd.Series(bars.index - bars.index[-1], bars.index)
    slope, intercept = np.polyfit(times, bars.close, 1)
    return {
        "above_mean": close - bars.close.mean(),
        "above_trend": close - intercept,
        "below_high": bars.high.max() - close,
        "above_low": close - bars.low.min(),
        "range_position": (close - bars.low.min()) / (bars.high.max() - bars.low.min()),
        "close_rank": np.sign(close - bars.close).mean(),
        "high_age": -times[bars.high[::-1].idxmax()],
        "low_age": -times[bars.low[::-1].idxmin()],
        "slope": slope,
        "trend_fit": bars.close.corr(times) ** 2,
        "efficiency": changes.close.sum() / changes.close.abs().sum(),
        "deviation": bars.close.std(ddof=0),
        "relative_volume": bars.volume.iloc[-1] - bars.volume.mean(),
        "volume_deviation": bars.volume.std(ddof=0),
        "level_correlation": bars.close.corr(bars.volume),
        "change_correlation": changes.close.corr(changes.volume),
    }


@pytest.mark.parametrize(("symbol_index", "bar_index"), [(0, 329), (1, 300), (2, 235), (3, 280), (4, 329), (12, 40)])
def test_window_statistics_match_pandas(irregular_table, symbol_index, bar_index):
    prices = cc.read(irregular_table)
    moves = Moves.from_prices(prices, get_panel(prices))
    names = "close", "high", "low", "volume"
    bars = pd.DataFrame({name: getattr(moves, name)[symbol_index, : bar_index + 1] for name in names}, dtype=float)
    bars, actual = bars.dropna(), np.empty((1, len(window_statistics.NAMES)), np.float32)
    window_statistics.fill_statistics(moves, np.array([symbol_index]), np.array([bars.index[-1]]), actual)
    expected = {
        f"{name}_{window}": value
        for window in (5, 10, 20, 60, 240)
        for name, value in compute_expected_statistics(bars, window).items()
    }
    assert dict(zip(window_statistics.NAMES, actual[0], strict=True)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("window", [1, 7, 500])
def test_moving_mean_matches_pandas(window):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((3, 100)) < 0.3, np.nan, rng.normal(5, 1, (3, 100)))
    expected = pd.DataFrame(values.T).rolling(window, min_periods=1).mean().T
    np.testing.assert_allclose(MovingMean(values)(window), expected, rtol=1e-6)


@pytest.mark.parametrize("last_date", ["2020-04-22", "2020-11-10", "2021-01-15"])
def test_inputs_ignore_future(irregular_table, last_date):
    full = get_inputs(cc.read(irregular_table), FeatureSpec())
    earlier = get_inputs(prices := cc.read(irregular_table[irregular_table.date <= last_date]), FeatureSpec())
    rows = np.isin(sorted(set(irregular_table.symbol)), list(prices))
    np.testing.assert_array_equal(earlier.sequence, full.sequence[rows, : earlier.sequence.shape[1]])
    np.testing.assert_array_equal(earlier.factors, full.factors[: len(earlier.factors)])
    assert (earlier.factors.std(axis=0) > 0).mean() > 0.95


def test_stored_names_select_inputs(irregular_table):
    inputs = get_inputs(cc.read(irregular_table), FeatureSpec())
    selected = inputs.select_names({"sequence": ["gap"], "factors": inputs.factor_names[::-1]})
    np.testing.assert_array_equal(selected.sequence[..., 0], inputs.sequence[..., inputs.sequence_names.index("gap")])
    np.testing.assert_array_equal(selected.factors, inputs.factors[:, ::-1])
    with pytest.raises(ModelError, match="input future_input"):
        inputs.select_names({"sequence": ["future_input"], "factors": []})


def test_targets_exclude_industry_returns():
    rng = np.random.default_rng(0)
    own_returns, industry_returns = rng.normal(0, 0.01, (400, 48)), rng.normal(0, 0.015, (400, 4)).repeat(12, axis=1)
    table = simulate_panel(48, 400)[["date", "symbol"]]
    prices = cc.read(table.assign(close=100 * np.exp((own_returns + industry_returns).cumsum(axis=0)).ravel()))
    inputs = get_inputs(prices, FeatureSpec())
    targets = build_targets(get_panel(prices), inputs, [1], 400)[:, 0]
    cells = inputs.bar_indices[: len(targets)] + 2, inputs.symbol_indices[: len(targets)]
    assert cells[0].max() == 399
    assert np.corrcoef(targets, own_returns[cells])[0, 1] > 0.8  # The outcomes have 0.6.
    assert abs(np.corrcoef(targets, industry_returns[cells])[0, 1]) < 0.2  # The outcomes have 0.7.
