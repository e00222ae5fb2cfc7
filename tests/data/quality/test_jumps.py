"""Tests that real moves are preserved, splits and unit changes removed, and ambiguous jumps excluded from scoring."""

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import DataError, SettingsError
from tests.data.quality.test_cleaning import PRICES, read_with_findings, rescale_prices
from tests.markets import market

STOCK = market(200, freq="B")
DAY = f"{STOCK['Date'][100]:%Y-%m-%d}"
CLOSES = ["Date", "Close"]


def compute_adjusted_close(bars):
    return bars.close * bars.factor


@pytest.mark.parametrize("columns", [[*PRICES, "Volume"], PRICES, ["Close", "Volume"]])
@pytest.mark.parametrize(
    ("ratio", "name"), [(1 / 2, "2-for-1"), (1 / 4, "4-for-1"), (1 / 20, "20-for-1"), (10, "1-for-10")]
)
def test_unadjusted_split_removed(columns, ratio, name):
    bars, findings = read_with_findings(rescale_prices(STOCK, 100, ratio, 1 / ratio)[["Date", *columns]])
    np.testing.assert_allclose(compute_adjusted_close(bars), STOCK["Close"])
    assert name in findings["split"].message


@pytest.mark.parametrize("split", [1.25, 1.1, 3, 1 / 190])
@pytest.mark.parametrize("lead_bars", [0, 2])
def test_stated_split_overrides_heuristics(split, lead_bars):
    frame = rescale_prices(STOCK, 100, 1 / split).assign(**{"Stock Splits": 0.0})
    frame.loc[100, "Volume"] *= 50
    lead_bars = lead_bars if split in (3, 1 / 190) else 0  # Small splits are matched only on the stated bar.
    frame.loc[100 - lead_bars, "Stock Splits"] = split
    np.testing.assert_allclose(compute_adjusted_close(read_with_findings(frame)[0]), STOCK["Close"])


def test_stated_split_not_applied_twice():
    bars, findings = read_with_findings(STOCK.assign(**{"Stock Splits": np.where(STOCK.index == 100, 4.0, 0)}))
    assert (bars.factor == 1).all()
    assert not findings


def test_stated_split_round_trip():
    frame = rescale_prices(STOCK, 100, 0.8).assign(Splits=np.where(STOCK.index == 100, 1.25, 0))
    np.testing.assert_allclose(compute_adjusted_close(read_with_findings(cc.read(frame).to_frame())[0]), STOCK["Close"])


def test_halving_confirmed_by_adjusted_close():
    frame = rescale_prices(STOCK, 100, 1 / 2, 2)
    bars, findings = read_with_findings(frame.assign(**{"Adj Close": frame["Close"]}))
    assert (bars.factor == 1).all()
    assert set(findings) == {"large_move"}


@pytest.mark.parametrize("ratio", [1 / 2, 2, 5])
def test_crypto_jump_not_split(ratio):
    bars, _ = read_with_findings(rescale_prices(market(200), 100, ratio)[CLOSES])
    assert (bars.factor == 1).all()


def test_decline_through_zero_not_split():
    frame = rescale_prices(STOCK, 100, 1 / 2)[CLOSES]
    frame.loc[99, "Close"] = -30
    assert (read_with_findings(frame)[0].factor == 1).all()


@pytest.mark.parametrize("ratio", [1 / 2, 1 / 4, 4.56])
@pytest.mark.parametrize("evidence", ["volume", "range"])
def test_real_jump_preserved(ratio, evidence):
    frame = rescale_prices(STOCK, 100, ratio)
    if evidence == "volume":
        frame.loc[100, "Volume"] *= 30
    else:
        frame.loc[100, ["Open", "High" if ratio < 1 else "Low"]] = frame["Close"][99]
    bars, findings = read_with_findings(frame)
    assert (bars.factor == 1).all()
    assert set(findings) == {"large_move"}


def test_level_break_removed():
    bars, findings = read_with_findings(rescale_prices(STOCK, 100, 0.28))
    np.testing.assert_allclose(compute_adjusted_close(bars), STOCK["Close"], rtol=0.01)
    assert "-72%" in findings["level_break"].message


def test_unit_change_detected_despite_heavy_volume():
    frame = rescale_prices(rescale_prices(STOCK, 100, 0.01), 150, 100)
    frame.loc[[100, 150], "Volume"] *= 50
    frame.loc[100, ["Open", "High"]] *= 100
    bars, _ = read_with_findings(frame)
    np.testing.assert_allclose(compute_adjusted_close(bars), STOCK["Close"])
    assert np.isnan(bars.high[100])


def test_bad_adjustment_ignored():
    bars, findings = read_with_findings(
        STOCK.assign(**{"Adj Close": STOCK["Close"] * np.where(STOCK.index < 100, 0.78, 1)})
    )
    np.testing.assert_allclose(compute_adjusted_close(bars), STOCK["Close"])
    assert "+2" in findings["bad_adjustment"].message


def test_ambiguous_jump_excluded_from_scoring_and_trading():
    frame = rescale_prices(STOCK, 150, 1 / 2)[CLOSES]
    result = cc.forecast(frame, models="naive", horizon=3)
    day = frame["Date"][150]
    assert result.predictions.query("cutoff < @day <= time").empty
    expected_growth = frame["Close"].iloc[-1] / frame["Close"][150] * frame["Close"][149] / frame["Close"][100]
    assert result.trading["buy_and_hold"]["return"] == pytest.approx(expected_growth - 1, abs=0.003)
    output = " ".join(str(result).split())
    assert output.startswith("Warning: The file cannot tell")
    assert f"--jumps {day:%Y-%m-%d}=split" in output


@pytest.mark.parametrize(("override", "factor"), [("real", 1), ("split", 2), (f"{DAY}=real", 1), (f"{DAY}=5:2", 2.5)])
def test_jumps_option_resolves_ambiguity(override, factor):
    bars, findings = read_with_findings(rescale_prices(STOCK, 100, 1 / 2)[CLOSES], jumps=override)
    assert (bars.factor[-1], bars.breaks.any(), "doubtful_jump" in findings) == (factor, False, False)


def test_jumps_option_overrides_inference_and_rejects_invalid_value():
    assert (read_with_findings(rescale_prices(STOCK, 100, 1 / 2), jumps=f"{DAY}=real")[0].factor == 1).all()
    with pytest.raises(SettingsError, match="real or split"):
        read_with_findings(STOCK, jumps="4:1")


@pytest.mark.parametrize("ratio", [1.17, 5.83, 0.1])
@pytest.mark.parametrize("columns", [PRICES, ["Close"]])
def test_bad_tick_reported_and_factor_restored(ratio, columns):
    frame = market(200, volatility=0.005, freq="B")
    frame.loc[100, columns] *= ratio
    bars, findings = read_with_findings(frame)
    np.testing.assert_allclose(bars.factor[101:], 1)
    assert "bad_tick" in findings
    assert not {"split", "level_break", "doubtful_jump"} & set(findings)


def test_truncated_last_close_warning_printed_first():
    frame = STOCK[CLOSES].copy()
    frame.loc[199, "Close"] = 9
    assert str(cc.forecast(frame, models="naive", backtest=False)).startswith("Warning: The last close, 9 on")


def test_inconsistent_last_close_dropped():
    frame = STOCK.copy()
    frame.loc[199, "Close"] *= 1.12
    bars, findings = read_with_findings(frame)
    assert bars.close[-1] == frame["Close"][198]
    assert "doubtful_close" in findings


def test_low_in_different_unit_masked():
    frame = STOCK.copy()
    frame.loc[198, "Low"] /= 100
    bars, findings = read_with_findings(frame)
    assert np.flatnonzero(np.isnan(bars.low)).tolist() == [198]
    assert findings["stray_price"].matters


def test_long_gap_starts_new_series():
    bars, findings = read_with_findings(pd.concat([market(300, freq="B", end="2017-06-30"), STOCK]))
    assert len(bars) == len(STOCK)
    assert "--end 2017-06-30" in findings["new_series"].message


@pytest.mark.parametrize("negative", [slice(199, None), slice(50, 60)])
def test_zero_crossing_series_rejected(negative):
    frame = STOCK[CLOSES].copy()
    frame.loc[negative, "Close"] *= -0.01
    with pytest.raises(DataError, match="crosses zero"):
        read_with_findings(frame)


def test_heikin_ashi_rejected():
    close = STOCK[PRICES].mean(axis=1)
    averaged = STOCK.assign(Close=close, Open=close.shift().ewm(alpha=0.5, adjust=False).mean().round(2))
    with pytest.raises(DataError, match="Heikin-Ashi"):
        read_with_findings(averaged)


def test_limit_lock_reported():
    frame = STOCK.copy()
    frame.loc[197:, PRICES] = np.outer(frame["Close"][196] * 1.1 ** np.arange(1, 4), np.ones(4))
    assert "limit up for 3 bars" in read_with_findings(frame)[1]["locked"].message
