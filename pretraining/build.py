"""Trains the two sets of pretrained weights: one on simulated markets only, and one that adds real prices."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from zlib import crc32

import numpy as np

from candlecast import threads
from candlecast.arrays import Floats
from candlecast.data import Bars, Prices, read
from candlecast.data.events import EARNINGS
from candlecast.data.prices import Events
from candlecast.features.inputs import InputNames
from candlecast.features.trade_time import find_traded_rows
from candlecast.models.auto import pretrained
from candlecast.models.auto.location import FIRST_ROW
from candlecast.models.auto.model import Auto, build_training_windows
from candlecast.models.auto.pretrained import PretrainedWeights
from candlecast.models.neural import build_quantile_head
from candlecast.models.protocol import MIN_BAR_COUNT, Task
from candlecast.nn.network import Network, build_network, export_weights
from candlecast.nn.training import train
from candlecast.nn.windows import Windows, concatenate_windows
from candlecast.specs.network import TrainingSpec
from pretraining.simulation import simulate_markets

_TRAINING = TrainingSpec(epochs=2, batch_size=512, learning_rate=3e-3, schedule="cosine", weight_decay=0.5)
# By interval: the target steps of a window, and the fraction of windows that use them.
_STEPS = {
    "1d": {(1, 2, 5, 10): 0.45, (1, 4, 8, 15): 0.25, (3, 10, 25, 60): 0.14,
           (21, 63, 126, 250): 0.12, (40, 170, 330, 500): 0.04},
    "1w": {(1, 2, 5, 10): 0.6, (4, 13, 26, 52): 0.3, (8, 40, 70, 104): 0.1},
    "1mo": {(1, 3, 6, 12): 0.8, (2, 9, 16, 24): 0.2},
}  # fmt: skip
_HALFLIFE = 24 * 365.25 * 86_400e9  # nanoseconds; recent years are more representative of the future
# the relative widening of targets, and the `step.log_years` (about 30 days) from which it is full
_TARGET_WIDENING, _FULL_WIDENING_STEP = 0.06, 0.25
_SHORT_BARS = 300
_SIMULATED_WINDOW_COUNT, _REAL_WINDOW_COUNT = 300_000, 900_000  # windows


def assign_split(symbol: str) -> str:
    """Return the fixed split of `symbol`: "training", "choice" for model selection, or "test" for reported results."""
    return (["training"] * 6 + ["choice"] * 2 + ["test"] * 2)[crc32(symbol.encode()) % 10]


def build_weights(real: Prices, size: float = 1.0) -> dict[str, PretrainedWeights]:
    """Train both ensembles, and return them by name.

    Args:
        real: Real prices, already truncated at the last timestamp that the weights may depend on.
        size: A factor that scales the number of simulated symbols and of training windows.
    """
    rng = np.random.default_rng(0)
    simulated = list(simulate_markets(max(2, int(240 * size)), 4000, seed=0).values())
    traded = [bars[find_traded_rows(bars, MIN_BAR_COUNT)] for bars in real.values() if len(bars) > _SHORT_BARS]
    traded = [bars for bars in traded if len(bars) > _SHORT_BARS]
    names = (
        Auto()
        .build_locations(Prices(simulated[:1]), Task((simulated[0].symbol,), 1))[simulated[0].symbol]
        .features.names
    )
    # A network trained on daily bars discounts the weekday factor, which would be wrong for hourly factors.
    names["covariates"].remove("season.ahead")
    single_symbol = _build_training_set(simulated, names, _SIMULATED_WINDOW_COUNT * size, rng, pooled_fraction=0)
    # Simulated symbols are independent, so these windows train the weights to ignore the market factor.
    pooled = _build_training_set(simulated, names, _SIMULATED_WINDOW_COUNT * size, rng, pooled_fraction=1)
    markets = _widen_targets(
        _build_training_set(traded, names, _REAL_WINDOW_COUNT * size, rng, pooled_fraction=0.5), names
    )
    return {
        "simulated": _train_ensemble(concatenate_windows([single_symbol, pooled]), names),
        "markets": _train_ensemble(concatenate_windows([single_symbol, markets]), names),
    }


def _widen_targets(windows: Windows, names: InputNames) -> Windows:
    """Scale up long-horizon targets. Twenty years contain few independent ones, so the fit would be overconfident."""
    assert windows.targets is not None
    assert windows.covariates is not None
    years = windows.covariates[..., names["covariates"].index("step.log_years")]
    return replace(
        windows, targets=windows.targets * (1 + _TARGET_WIDENING * np.minimum(years / _FULL_WIDENING_STEP, 1))
    )


def build_untrained_member(names: InputNames, seed: int) -> Network:
    """Build one ensemble member with random weights."""
    head = partial(build_quantile_head, covariates=len(names["covariates"]), centred=True)
    return build_network(pretrained.BACKBONE, 1, len(names["inputs"]), head, seed)


def _train_ensemble(windows: Windows, names: InputNames) -> PretrainedWeights:
    weights: dict[str, Floats] = {}
    for index in range(pretrained.MEMBER_COUNT):
        member = build_untrained_member(names, index)
        with threads.limit_blas_threads():
            train(member, windows, None, _TRAINING, seed=index)
        weights |= export_weights(member, str(index))
    return PretrainedWeights(names, weights)


def _build_training_set(
    symbols: Sequence[Bars], names: InputNames, count: float, rng: np.random.Generator, pooled_fraction: float
) -> Windows:
    """Sample about `count` windows in typical input formats. `pooled_fraction` of them come from multi-symbol
    groups.
    """

    def group_into_markets(size: int) -> list[list[Bars]]:
        # Group by exchange calendar, as in typical user data.
        order = sorted(rng.permutation(len(symbols)), key=lambda index: symbols[index].calendar.name)
        return [[symbols[n] for n in part] for part in np.array_split(order, max(1, len(symbols) // size))]

    def resample_symbols(interval: str) -> list[list[Bars]]:
        return [[bars] for bars in read(Prices(symbols), interval=interval).values() if len(bars) > 2 * FIRST_ROW]

    starts = [(bars, rng.integers(len(bars) // 2, len(bars)) - _SHORT_BARS) for bars in symbols for _ in range(3)]
    single_fraction = 1 - pooled_fraction
    variants = [
        (pooled_fraction * 0.6, group_into_markets(30)),
        (pooled_fraction * 0.4, group_into_markets(8)),
        (single_fraction * 0.6, [[bars] for bars in symbols]),
        (single_fraction * 0.13, [[_mask_columns(bars, "open", "high", "low", "volume")] for bars in symbols]),
        (single_fraction * 0.05, [[_mask_columns(bars, "volume")] for bars in symbols]),
        (single_fraction * 0.1, [[bars[max(start, 0) :][:_SHORT_BARS]] for bars, start in starts]),
        (single_fraction * 0.07, resample_symbols("1w") if single_fraction else []),
        (single_fraction * 0.05, resample_symbols("1mo") if single_fraction else []),
    ]
    return concatenate_windows(
        [
            part
            for fraction, groups in variants
            if fraction
            for part in _sample_windows(groups, names, fraction * count, rng)
        ]
    )


def _sample_windows(
    groups: list[list[Bars]], names: InputNames, count: float, rng: np.random.Generator
) -> Iterator[Windows]:
    newest = max((bars.ends[-1] for group in groups for bars in group), default=0)

    def compute_recency_weights(bars: Bars) -> Floats:
        return np.asarray(0.5 ** ((newest - bars.ends[FIRST_ROW:]) / _HALFLIFE))

    rate = count / max(sum(compute_recency_weights(bars).sum() for group in groups for bars in group), 1)
    for group in groups:
        task = Task(tuple(bars.symbol for bars in group), 500)
        for location in Auto().build_locations(Prices(_subsample_earnings(bars, rng) for bars in group), task).values():
            for steps, fraction in _STEPS[location.bars.calendar.interval_name].items():
                repeats = rng.poisson(compute_recency_weights(location.bars) * rate * fraction)
                rows = np.repeat(np.arange(FIRST_ROW, len(location.bars)), repeats)
                yield build_training_windows(location.limit_horizon(steps[-1]), names, None, rows, np.array(steps))


def _subsample_earnings(bars: Bars, rng: np.random.Generator) -> Bars:
    """Randomly retain all, every seventh or none of the earnings dates, with or without `when`, as in user data."""
    variant = rng.choice(["all", "lone", "none"], p=[0.5, 0.1, 0.4])
    if EARNINGS not in bars.events or variant == "none":
        return replace(bars, events={})
    events, selection = bars.events[EARNINGS], slice(None) if variant == "all" else slice(rng.integers(7), None, 7)
    return replace(bars, events={EARNINGS: Events(events.days[selection], events.when[selection] * rng.integers(2))})


def _mask_columns(bars: Bars, *columns: str) -> Bars:
    return replace(bars, **dict.fromkeys(columns, np.full(len(bars), np.nan)))  # type: ignore[arg-type]
