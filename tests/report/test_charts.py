import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.nn.history import History
from candlecast.report.forecast import report_data
from candlecast.report.forecast.charts import skill
from tests.markets import market


def get_traces(figure):
    """Return the traces by name. For a band, return its upper edge."""
    return {trace.name: trace for trace in figure.data}


def test_fan_chart_matches_table(single_result):
    table, drawn = single_result.table.query("model == 'drift'"), get_traces(single_result.plot())
    last = table["last"].iloc[0]
    assert drawn["Middle"].x == ("2024-06-28", *table["time"].dt.strftime("%Y-%m-%d"))
    for name, column in {"Middle": "q0.5", "50% range": "q0.75", "90% range": "q0.95"}.items():
        assert drawn[name].y == pytest.approx([last, *table[column]])
    assert (drawn["Close"].x[-1], drawn["Close"].y[-1]) == ("2024-06-28", pytest.approx(last))


def test_backtest_fan_chart_is_split_adjusted():
    prices = market(300)
    split = prices.assign(**{"Adj Close": prices["Close"]})
    split.loc[:296, ["Open", "High", "Low", "Close"]] *= 4
    drawn = get_traces(cc.backtest(split, models="naive", horizon=5, jobs=1).plot())
    assert drawn["Close"].y == pytest.approx(prices["Close"].tolist(), 1e-5)
    for column in ("Open", "High", "Low", "Close"):
        assert drawn["Candles"][column.lower()] == pytest.approx(prices[column].tolist(), 1e-4)
    assert drawn["Volume"].y == pytest.approx(prices["Volume"].tolist(), 5e-3)
    assert drawn["Middle"].y == pytest.approx([prices["Close"].iloc[-6]] * 6)


def test_closes_without_candles_are_drawn_as_line():
    figure = cc.forecast(market(2000)[["Date", "Close"]], models="naive", backtest=False, jobs=1).plot()
    assert {trace.type for trace in figure.data} == {"scatter"}
    assert figure.data[-1].visible is True
    assert dict(figure.layout.meta["ranges"]) == {
        "1M": "2024-05-28",
        "3M": "2024-03-28",
        "6M": "2023-12-28",
        "1Y": "2023-06-28",
        "All": "2019-01-07",
    }


def test_naive_prediction_lags_with_zero_change():
    result = cc.backtest(market(300), models="naive", horizon=3, jobs=1)
    prices, changes = (get_traces(result.plot(chart=name)) for name in ("prices", "changes"))
    assert prices["naive"].y[3:] == pytest.approx(prices["Actual close"].y[:-3])
    assert set(changes["naive"].y) == {0}


def test_charts_match_verdict_and_predictions(single_result):
    verdict, tested = single_result.verdict["range"], single_result.predictions.query("model == 'drift' and step == 5")
    point = get_traces(single_result.plot(chart="range"))["drift"]
    assert (-point.x[0], point.error_x.array[0]) == pytest.approx(
        (verdict["gain"], verdict["high"] - verdict["gain"]), 1e-3
    )
    assert get_traces(single_result.plot(chart="gain"))["Range"].y[-1] == pytest.approx(verdict["gain"], 1e-3)
    coverage = get_traces(single_result.plot(chart="coverage"))["drift"]
    all_steps = single_result.predictions.query("model == 'drift' and cutoff in @tested.cutoff")
    covered = all_steps["actual"].between(all_steps["q0.1"], all_steps["q0.9"]).mean()
    assert dict(zip(coverage.x, coverage.y, strict=True))[0.8] == pytest.approx(covered, 1e-3)
    assert get_traces(single_result.plot(chart="trading"))["After costs"].y[-1] == pytest.approx(
        single_result.trading["return"], 1e-3
    )
    groups = report_data.compute_reliability(single_result.run.get_tracks("drift"))
    assert (groups["rose"] * groups["count"]).sum() == pytest.approx((tested["actual"] > tested["last"]).sum())


def test_training_curves_match_history(networks):
    for model, chart in (("point", "loss"), ("<b>updown</b>", "accuracy")):
        history, drawn = (
            networks.summary["networks"][model]["history"],
            get_traces(networks.plot(chart=chart, model=model)),
        )
        assert drawn["Training"].y == pytest.approx(history[chart], 1e-3)
        assert drawn["Validation"].y == pytest.approx(history[f"validation_{chart}"], 1e-3)


def test_intraday_axis_omits_closed_hours():
    hours = market(24 * 40, freq="h", end="2024-06-28 15:00")
    hours = hours[hours["Date"].dt.hour.between(9, 15) & (hours["Date"].dt.day_of_week < 5)]
    assert cc.forecast(hours, models="drift", backtest=False).plot().layout.xaxis.type == "category"


def test_titles_escape_markup(watchlist_result, markup_symbols):
    for symbol in markup_symbols:
        assert not set("<>$") & set(watchlist_result.plot(symbol).layout.title.text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"symbol": "TWO"}, "Choose from ONE"),
        ({"chart": "loss"}, "Choose from forecast"),
        ({"model": "x"}, "no training"),
    ],
)
def test_missing_chart_error_lists_choices(single_result, options, message):
    with pytest.raises(cc.CandlecastError, match=message):
        single_result.plot(**options)


def test_decimation_retains_endpoints_and_extremes():
    curve = pd.Series(np.random.default_rng(0).normal(size=50_000).cumsum())
    decimated = report_data.decimate_series(curve, 200)
    assert len(decimated) <= 202
    assert {0, len(curve) - 1, curve.idxmin(), curve.idxmax()} <= set(decimated.index)


def test_loss_curve_retains_small_differences():
    loss = np.linspace(0.23456, 0.23452, 9).tolist()
    (drawn,) = skill.build_training_charts("net", History(loss=loss))["loss"].data
    assert np.diff(drawn["y"]) == pytest.approx(np.diff(loss), 0.01)


def test_open_column_chart_has_title_and_baseline():
    prices = market(300)
    figure = cc.backtest(prices, models="drift", column="open", horizon=1, jobs=1).plot(chart="prices")
    drawn = get_traces(figure)
    assert "opens" in figure.layout.title.text
    assert drawn["Actual open"].y[-5:] == pytest.approx(prices["Open"][-5:].tolist())
    assert drawn["No change from the last close"].y[-5:] == pytest.approx(prices["Close"][-6:-1].tolist())
