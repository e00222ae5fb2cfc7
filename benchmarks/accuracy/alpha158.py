"""The peer of the `ranking` benchmark: LightGBM on the Alpha158 factors, with the definitions and settings of Qlib.

The factor of the volume-weighted price is omitted, because daily files lack that price.
"""

import lightgbm
import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

QLIB_PARAMETERS = {
    "learning_rate": 0.0421,
    "num_leaves": 210,
    "max_depth": 8,
    "colsample_bytree": 0.8879,
    "subsample": 0.8789,
    "lambda_l1": 205.6999,
    "lambda_l2": 580.9768,
}
WINDOWS = 5, 10, 20, 30, 60
EPSILON = 1e-12


def iterate_candle_factors(bars):
    opening, high, low, close = bars["open"], bars["high"], bars["low"], bars["close"]
    lengths = close - opening, high - np.maximum(opening, close), np.minimum(opening, close) - low
    for length in (*lengths, 2 * close - high - low):
        yield length / opening
        yield length / (high - low + EPSILON)
    yield (high - low) / opening
    for price in (opening, high, low):
        yield price / close


def iterate_price_factors(bars, window):
    close = bars["close"]
    time = pd.DataFrame(np.indices(close.shape)[0], close.index, close.columns).where(close.notna())
    closes = close.rolling(window, 2)
    mean, deviation, trend_correlation = closes.mean(), closes.std(), closes.corr(time)
    slope = trend_correlation * deviation / time.rolling(window, 2).std()
    highest, lowest = bars["high"].rolling(window, 2).max(), bars["low"].rolling(window, 2).min()
    levels = close.shift(window), mean, highest, lowest, closes.quantile(0.2), closes.quantile(0.8)
    for value in (*levels, deviation, slope, close - mean - slope * (window - 1) / 2):
        yield value / close
    yield from (trend_correlation**2, closes.rank(pct=True), (close - lowest) / (highest - lowest + EPSILON))
    high_position, low_position = find_maximum(bars["high"], window), find_maximum(-bars["low"], window)
    yield from (high_position, low_position, high_position - low_position)
    rises, falls = ((sign * close.diff() > 0).rolling(window, 2).mean() for sign in (1, -1))
    yield from (rises, falls, rises - falls)
    yield from iterate_change_shares(close, window)


def iterate_volume_factors(bars, window):
    close, volume = bars["close"], bars["volume"]
    growth = close / close.shift()
    yield close.rolling(window, 2).corr(np.log1p(volume))
    yield growth.rolling(window, 2).corr(np.log1p(volume / volume.shift()))
    volumes, weighted_moves = volume.rolling(window, 2), (abs(growth - 1) * volume).rolling(window, 2)
    yield from (volumes.mean() / (volume + EPSILON), volumes.std() / (volume + EPSILON))
    yield weighted_moves.std() / (weighted_moves.mean() + EPSILON)
    yield from iterate_change_shares(volume, window)


def iterate_change_shares(values, window):
    gains, losses = ((sign * values.diff()).clip(lower=0).rolling(window, 2).sum() for sign in (1, -1))
    for amount in (gains, losses, gains - losses):
        yield amount / (gains + losses + EPSILON)


def find_maximum(values, window):
    """Return the position of each trailing window's maximum, as a fraction of `window`."""
    padded = np.pad(values.ffill().to_numpy(), ((window - 1, 0), (0, 0)), mode="edge")
    return sliding_window_view(padded, window, axis=0).argmax(axis=-1) / window


def compute_factors(bars, is_member):
    """Return the factors of the cells of `is_member`, in row order."""
    parts = [iterate_candle_factors(bars)]
    parts += [
        iterate(bars, window) for window in WINDOWS for iterate in (iterate_price_factors, iterate_volume_factors)
    ]
    factors = np.column_stack([np.asarray(factor, np.float32)[is_member] for part in parts for factor in part])
    return np.where(np.isinf(factors), np.nan, factors)


def predict_scores(bars, is_member, outcomes, horizon, test_row):
    """Fit once on the rows before `test_row`, with their last fifth for early stopping, and score every member."""
    factors, rows = compute_factors(bars, is_member), np.nonzero(is_member)[0]
    targets = outcomes.sub(outcomes.mean(axis=1), axis=0).div(outcomes.std(axis=1), axis=0).to_numpy()[is_member]

    def build_dataset(start, stop):
        is_selected = (rows >= start) & (rows < stop - horizon - 1) & np.isfinite(targets)
        return lightgbm.Dataset(factors[is_selected], targets[is_selected])

    validation_row = test_row * 4 // 5
    booster = lightgbm.train(
        QLIB_PARAMETERS | {"objective": "mse", "verbosity": -1},
        build_dataset(max(WINDOWS), validation_row),
        num_boost_round=1000,
        valid_sets=[build_dataset(validation_row, test_row)],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    scores, is_tested = np.full(is_member.shape, np.nan), rows >= test_row
    scores[test_row:][is_member[test_row:]] = booster.predict(factors[is_tested])
    return pd.DataFrame(scores, outcomes.index, outcomes.columns)
