import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.report.forecast import steps, watchlist
from tests.markets import market

FAST_OPTIONS = {"models": "garch", "horizon": 5, "backtest": False, "jobs": 1}
NAMES = ["STABLE", "VOLATILE", "SHOCKED"]


@pytest.fixture(scope="module")
def prices():
    """VOLATILE always moves most, but only SHOCKED moves more than it used to."""
    stable, volatile, shocked = (
        market(400, seed, freq="B", volatility=size) for seed, size in enumerate([0.01, 0.06, 0.01])
    )
    shocked.loc[388:, ["Open", "High", "Low", "Close"]] *= np.exp(0.02 * (-1) ** np.arange(12))[:, None]
    return pd.concat(frame.assign(Symbol=name) for frame, name in zip((stable, volatile, shocked), NAMES, strict=True))


@pytest.fixture(scope="module")
def result(prices):
    events = pd.DataFrame({"symbol": ["VOLATILE", "STABLE"], "date": ["2024-08-01", "2024-07-01"], "when": "after"})
    return cc.forecast(prices, events=events, above="+8%", **FAST_OPTIONS)


def build_watchlist(result):
    return watchlist.build_frame(result.run, steps.select_forecasts(result.run, result.run.symbols)).set_index("symbol")


def find_symbol_order(text):
    return list(dict.fromkeys(re.findall("|".join(NAMES), text[text.index("Watchlist") :])))


@pytest.mark.parametrize(
    ("sort", "first"),
    [("risk", ["SHOCKED"]), ("move", ["VOLATILE"]), ("levels", ["VOLATILE"]), ("earnings", NAMES), ("given", NAMES)],
)
def test_sort_order_applies_to_all_views(result, sort, first):
    again = cc.Result(replace(result.run, settings=result.run.settings.copy_with(sort=sort)))
    for text in (repr(again), again._repr_html_(), again.to_html().split("<main>")[1]):
        assert find_symbol_order(text)[: len(first)] == first


def test_invalid_sort_fails_before_reading():
    with pytest.raises(cc.CandlecastError, match="earnings"):
        cc.forecast("missing.csv", sort="size")


def test_watchlist_lists_all_symbols_without_scores():
    prices = pd.concat(market(150, seed).assign(Symbol=f"S{seed:02}") for seed in range(25))
    text = repr(cc.forecast(prices, models="drift", horizon=2, refit_every=0, jobs=1))
    assert len(re.findall(r"^S\d\d ", text, re.M)) == 25
    assert "Error vs" not in text


def test_earnings_dates_and_markers(result, prices):
    assert build_watchlist(result).loc[NAMES, "earnings"].tolist() == ["2024-07-01", "2024-08-01", ""]
    (label,) = (note for note in result.plot("STABLE").layout.annotations if "Earnings" in note.text)
    assert (label.x, label.text) == ("2024-07-02", "Earnings (given), not modeled")
    alone = cc.forecast(prices.query("Symbol == 'STABLE'"), earnings="2024-07-17", **FAST_OPTIONS | {"horizon": 60})
    assert re.search(r"2024-07-17 .* earnings \(given\)", repr(alone))
    assert "earnings (given)" in html.unescape(alone.to_html())


def test_changes_since_previous_ledger_run(prices, tmp_path):
    prices = prices.reset_index(drop=True)
    prices.loc[399, ["High", "Close"]] *= 1.06
    ledger = {"ledger": tmp_path / "ledger.db"}
    first = cc.forecast(prices[prices["Date"] < "2024-06-27"], **FAST_OPTIONS, **ledger)
    assert "no earlier forecast" in " ".join(repr(first).split())
    second, rerun = (cc.forecast(prices, sort="change", **FAST_OPTIONS, **ledger) for _ in range(2))
    then, now = build_watchlist(first), build_watchlist(second)
    assert now.index[0] == "STABLE"
    assert now["price_change"].to_dict() == pytest.approx((now["last"] / then["last"] - 1).to_dict())
    widths = [np.log(table["q0.95"] / table["q0.05"]) for table in (now, then)]
    assert now["range_change"].to_dict() == pytest.approx((widths[0] / widths[1] - 1).to_dict(), abs=1e-4)
    assert now.loc["STABLE", "left_range"] == 1
    assert f"{now.loc['STABLE', 'price_change']:+.1%}!" in repr(second)
    assert repr(rerun) == repr(second)


def test_price_change_excludes_dividend(tmp_path):
    frame = market(400, freq="B")
    frame["Adj Close"] = frame["Close"] * np.where(frame.index < 399, 0.97, 1)
    runs = [cc.forecast(frame[:count], ledger=tmp_path / "ledger.db", **FAST_OPTIONS) for count in (398, 400)]
    assert build_watchlist(runs[1])["price_change"].item() == pytest.approx(
        frame["Close"][399] / frame["Close"][397] - 1
    )
