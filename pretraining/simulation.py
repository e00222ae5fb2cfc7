"""Simulated daily markets: stochastic volatility, leverage, jumps, earnings days, overnight gaps and volume.

Parameters are sampled per symbol, so a network must infer them from the history of that symbol.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Floats
from candlecast.data.events import EARNINGS
from candlecast.data.prices import Events, Prices
from candlecast.data.reading import read
from candlecast.data.timestamps import DAY, to_nanoseconds

_HALFLIVES = np.array([[1.5, 5], [15, 60], [150, 700]])  # bars; the fast, medium and slow parts of log volatility
_STANDARD_DEVIATIONS = np.array([[0.12, 0.3], [0.12, 0.3], [0.15, 0.35]])  # the standard deviation of each part


def simulate_markets(symbols: int, bars: int, seed: int) -> Prices:
    """Return `symbols` independent series of `bars` daily bars each."""
    rng = np.random.default_rng(seed)

    def sample_uniform(low: float, high: float) -> Floats:
        return rng.uniform(low, high, symbols)

    kind = rng.choice(["stock", "index", "coin"], symbols, p=[0.55, 0.25, 0.2])
    stock, index, coin = (kind == name for name in ("stock", "index", "coin"))
    noise = sample_uniform(0.15, 0.3) + coin * sample_uniform(0, 0.25)
    bar_volatility = np.exp(noise * rng.standard_normal((bars, symbols)) - noise**2)  # independent across bars
    news = rng.random((bars, symbols)) < sample_uniform(0.002, 0.02) * np.where(index, 0.3, 1)
    earnings = _sample_earnings_days(rng, bars, symbols) & stock
    jumps = news * rng.laplace(np.where(coin, 0.3, -0.2), sample_uniform(1, 2.2), (bars, symbols))
    jumps += earnings * rng.standard_t(6, (bars, symbols)) * sample_uniform(0.5, 4.5)
    night_share = np.where(coin, 0, sample_uniform(0.03, 0.35))
    day = np.sqrt(1 - night_share) * bar_volatility * (1 + 0.6 * (news | earnings))
    body = day * rng.standard_normal((bars, symbols)) + coin * jumps
    gap = np.sqrt(night_share) * bar_volatility * rng.standard_t(4, (bars, symbols)) / np.sqrt(2) + ~coin * jumps

    leverage = np.select(
        [stock, index], [sample_uniform(0.1, 0.55), sample_uniform(0.1, 0.8)], sample_uniform(-0.25, 0.3)
    )
    components = _simulate_log_volatility(
        rng, body + gap - 0.7 * earnings * jumps, leverage, 1 + coin * sample_uniform(0, 0.4)
    )
    volatility = np.exp(components.sum(axis=1)) * sample_uniform(0.005, 0.03)
    drift = rng.normal(0.02, 0.02, symbols)
    log_close = np.cumsum((body + gap + drift) * volatility, axis=0)
    log_open = log_close - (body + drift) * volatility
    # The extremes of a Brownian bridge from the open to the close.
    up, down = np.sqrt(body**2 - 2 * day**2 * np.log(rng.random((2, bars, symbols)))) * volatility
    middle = (log_open + log_close + drift * volatility) / 2
    activity = components[:, 0] + 0.5 * components[:, 1] + np.log(day) + 0.12 * np.minimum(np.abs(body + gap), 6)
    volume_trend = pd.DataFrame(rng.standard_normal((bars, symbols))).ewm(halflife=4).mean().to_numpy()
    volume = np.exp(
        12
        + sample_uniform(0.4, 0.9) * activity
        + 0.6 * volume_trend
        + sample_uniform(0.1, 0.3) * rng.standard_normal(body.shape)
    )
    columns = {
        "open": np.exp(log_open),
        "high": np.exp(np.maximum(middle + up / 2, np.maximum(log_open, log_close))),
        "low": np.exp(np.minimum(middle - down / 2, np.minimum(log_open, log_close))),
        "close": np.exp(log_close),
        "volume": volume,
    }
    dates = {freq: pd.date_range(end="2000-01-03", periods=bars, freq=freq) for freq in "DB"}
    frames = {
        f"{kind[n]}{n}": pd.DataFrame(
            {"date": dates["D" if coin[n] else "B"]} | {k: v[:, n] for k, v in columns.items()}
        )
        for n in range(symbols)
    }
    simulated = []
    for n, series in enumerate(read(frames).values()):
        # Half of the companies report after the close of the preceding session.
        after, days = n % 2, to_nanoseconds(series.times) // DAY
        reports = days[np.flatnonzero(earnings[: len(days), n]) - after]
        events = {EARNINGS: Events(reports, np.full(len(reports), 2 * after - 1))} if stock[n] else {}
        simulated.append(replace(series, events=events))
    return Prices(simulated)


def _sample_earnings_days(rng: np.random.Generator, bars: int, symbols: int) -> Flags:
    """Flag one earnings day every 13 weeks, with a fixed offset per quarter and random shifts of up to a week."""
    quarters = bars // 65 + 2
    quarter_offsets = np.tile(rng.choice([-5, -1, 0, 0, 0, 1, 5], (4, symbols)), (quarters // 4 + 1, 1))[:quarters]
    shifts = rng.choice([-5, -2, -1, 1, 2, 5], (quarters, symbols)) * (
        rng.random((quarters, symbols)) < rng.uniform(0.2, 0.8, symbols)
    )
    days = np.arange(quarters)[:, None] * 65 + rng.integers(10, 75, symbols) + quarter_offsets + shifts
    flags = np.zeros((days.max() + 1, symbols), bool)
    flags[days, np.arange(symbols)] = True
    return flags[:bars]


def _simulate_log_volatility(rng: np.random.Generator, shocks: Floats, leverage: Floats, amplitude: Floats) -> Floats:
    """Return log volatility (bar, component, symbol). Shocks raise later values, negative ones more than positive."""
    bars, symbols = shocks.shape
    persistence = 0.5 ** (1 / rng.uniform(_HALFLIVES[:, 0], _HALFLIVES[:, 1], (symbols, 3)).T)
    innovation_scale = (
        rng.uniform(_STANDARD_DEVIATIONS[:, 0], _STANDARD_DEVIATIONS[:, 1], (symbols, 3)).T
        * amplitude
        * np.sqrt(1 - persistence**2)
    )
    shocks = np.clip(shocks / shocks.std(axis=0), -4, 4)
    size = (np.abs(shocks) - np.abs(shocks).mean(axis=0)) / np.abs(shocks).std(axis=0)
    feedback = rng.uniform(0.1, 0.5, symbols)
    shock_response = (feedback * size - leverage * shocks)[:, None] * np.array([1, 1, 0.5])[:, None]
    idiosyncratic = np.sqrt(np.maximum(1 - shock_response.var(axis=0), 0.05))
    components: Floats = innovation_scale * (shock_response + idiosyncratic * rng.standard_normal((bars, 3, symbols)))
    components[1:], components[0] = components[:-1].copy(), 0
    for bar in range(1, bars):
        components[bar] += persistence * components[bar - 1]
    return components
