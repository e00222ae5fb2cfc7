"""Joint sampling of several symbols' paths from any cutoff, without look-ahead."""

from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.errors import SettingsError
from candlecast.messages import Option
from candlecast.models.tracks import Track, compute_period_labels
from candlecast.paths import process
from candlecast.paths.dependence import CorrelationEstimator, Correlations
from candlecast.paths.marginals import compute_stratified_returns

_MIN_PATH_COUNT = 1000  # smaller samples are subsets of this many, so that they can reach the tails
_MAX_PRICE_COUNT = 250_000_000  # about 5 GB during sampling


def get_close_quantiles(track: Track) -> Floats:
    """Return the quantiles of `track`, of shape (cutoff, step, level).

    Raises:
        SettingsError: `track` forecasts a column other than the close, or has no quantiles.
    """
    if track.column != "close":
        raise SettingsError(
            t"Paths require forecasts of the close, but got {Option('column', track.column)}. "
            t"Leave out {Option('column')}."
        )
    if track.quantiles is None:
        raise SettingsError(
            t"The model {track.model!r} is a classifier, and paths require quantiles. "
            t"Use a model with quantiles, such as {Option('models', 'auto')}."
        )
    return track.quantiles


class Sampler:
    """A copula over steps and symbols. Paths form antithetic pairs, whose shocks have opposite signs.

    In every method, `rows` has one index into `track.cutoffs` per track, and `steps` has shape (k, symbol) or (k, 1).
    Step 0 is the cutoff.

    Args:
        tracks: One track per symbol.
        count: The number of paths.
        seed: The random seed.
    """

    def __init__(self, tracks: Sequence[Track], count: int, seed: int) -> None:
        self._tracks, self._count, self._pair_count, self._seed = tracks, count, (count + 1) // 2, seed
        self._quantiles = [get_close_quantiles(track) for track in tracks]
        self._horizons = [quantiles.shape[1] for quantiles in self._quantiles]
        # Sorted by symbol, so that the result is independent of the order of `tracks`.
        self._order = np.argsort([track.bars.symbol for track in tracks], kind="stable")
        self._estimator = CorrelationEstimator([track.bars for track in tracks])

    def sample_returns(self, rows: Sequence[int], steps: Ints | None = None) -> Floats:
        """Sample cumulative log returns from each symbol's close, at `steps` or by default at every step.

        Returns:
            An array of shape (step, symbol, path), with NaN beyond a symbol's horizon.
        """
        steps = np.arange(1, max(self._horizons) + 1)[:, None] if steps is None else steps
        ranks = self.sample_ranks(rows, steps, self.estimate_correlations(rows), self._seed)
        return self.map_ranks(self.select_quantiles(rows, steps), ranks)

    def estimate_correlations(self, rows: Sequence[int]) -> Correlations:
        """Return the correlations of the symbols' shocks after `rows`."""
        return self._estimator.estimate_correlations(self._get_cutoffs(rows))

    def select_quantiles(self, rows: Sequence[int], steps: Ints) -> Floats:
        """Return the quantiles at `steps`, of shape (step, symbol, level); NaN beyond a symbol's horizon."""
        quantiles = np.full((max(self._horizons) + 1, len(rows), self._quantiles[0].shape[2]), np.nan, np.float32)
        quantiles[0] = 0
        for symbol, (row, horizon) in enumerate(zip(rows, self._horizons, strict=True)):
            quantiles[1 : horizon + 1, symbol] = self._quantiles[symbol][row]
        return quantiles[steps, np.arange(len(rows))]

    def sample_ranks(self, rows: Sequence[int], steps: Ints, correlations: Correlations, seed: int) -> Iterator[Ints]:
        """Yield for each of `steps` the paths' ranks, as flat indices into an ascending (symbol, path) array."""
        walks, symbols = self._sample_shocks(self._get_cutoffs(rows), correlations, seed), np.arange(len(rows))
        quantiles = self.select_quantiles(rows, np.arange(1, len(walks) + 1)[:, None]).swapaxes(0, 1)
        for horizon in set(self._horizons):
            matching, scales = np.equal(self._horizons, horizon), np.ones((len(walks), len(rows), 1), np.float32)
            scales[:horizon, matching, 0] = np.sqrt(process.compute_step_variances(quantiles[matching, :horizon])).T
            walks *= scales
        for step in range(1, len(walks)):
            walks[step] += walks[step - 1]
        offsets, distances = 2 * self._pair_count * symbols[:, None], np.arange(self._pair_count)
        for symbol_steps in steps:
            # The ranks of an antithetic pair are symmetric about the median.
            walk, ranks = walks[symbol_steps - 1, symbols], np.empty((len(rows), self._pair_count), np.intp)
            np.put_along_axis(ranks, np.abs(walk).argsort(axis=1), distances, axis=1)
            ranks = np.where(walk < 0, ~ranks, ranks)
            yield np.stack([ranks, ~ranks], axis=-1).reshape(len(rows), -1) + (offsets + self._pair_count)

    def map_ranks(self, quantiles: Floats, ranks: Iterable[Ints]) -> Floats:
        """Return the log returns at `ranks` of the distributions with `quantiles`, of shape (step, symbol, path)."""
        returns = np.empty((*quantiles.shape[:2], 2 * self._pair_count), np.float32)
        for step_returns, step_quantiles, step_ranks in zip(returns, quantiles, ranks, strict=True):
            ascending = compute_stratified_returns(step_quantiles, 2 * self._pair_count)
            ascending.take(step_ranks, out=step_returns, mode="wrap")  # the default mode buffers `out`
        return returns[..., : self._count]

    def _get_cutoffs(self, rows: Sequence[int]) -> list[int]:
        return [int(track.cutoffs[row]) for track, row in zip(self._tracks, rows, strict=True)]

    def _sample_shocks(self, cutoffs: Sequence[int], correlations: Correlations, seed: int) -> Floats:
        """Return shocks of shape (step, symbol, pair), correlated by date rather than by step index."""
        dates = self._compute_future_labels(cutoffs)[:, self._order]
        all_dates = np.unique(dates[dates >= 0])
        volatilities = process.sample_volatilities(np.random.default_rng([seed, 1]), len(all_dates), self._pair_count)
        normals = np.random.default_rng([seed, 0]).standard_normal((sum(self._horizons), self._pair_count), np.float32)
        shocks, offset = np.zeros((*dates.shape, self._pair_count), np.float32), 0
        factors: dict[tuple[bytes, bool], Floats] = {}
        for date, volatility in zip(all_dates, volatilities, strict=True):
            indices, steps = np.nonzero(date == dates.T)
            active, is_first = self._order[indices], not steps.all()
            if (key := (active.tobytes(), is_first)) not in factors:
                correlation = correlations.first if is_first else correlations.later
                factors[key] = np.linalg.cholesky(correlation[np.ix_(active, active)]).astype(np.float32)
            shocks[steps, active] = (factors[key] @ normals[offset : offset + len(active)]) * volatility
            offset += len(active)
        return shocks

    def _compute_future_labels(self, cutoffs: Sequence[int]) -> Ints:
        """Return the chronological order of future bars, as (step, symbol); -1 beyond a symbol's horizon."""
        starts = [
            (track.bars.calendar, track.bars.times[row]) for track, row in zip(self._tracks, cutoffs, strict=True)
        ]
        max_horizon, unique_starts = max(self._horizons), set(starts)
        steps = np.arange(max_horizon)[:, None]
        if len(unique_starts) == 1:
            return np.where(steps < self._horizons, steps, -1)
        labels = {
            (calendar, time): compute_period_labels(calendar, calendar.compute_next_times(time, max_horizon))
            for calendar, time in unique_starts
        }
        dates = np.column_stack([labels[start] for start in starts])
        return np.where(steps < self._horizons, dates - dates.min(), -1)


def sample_price_paths(tracks: Sequence[Track], count: int, seed: int) -> pd.DataFrame:
    """Sample `count` paths of closes from each track's last cutoff.

    Returns:
        A DataFrame indexed by path and step, with one column per symbol.

    Raises:
        SettingsError: `count` is not a positive integer within the memory limit, or a track has no close quantiles.
    """
    max_horizon = max(get_close_quantiles(track).shape[1] for track in tracks)
    max_count = max(_MAX_PRICE_COUNT // (max_horizon * len(tracks)), _MIN_PATH_COUNT)
    if not isinstance(count, Integral) or not 1 <= count <= max_count:
        raise SettingsError(f"The path count must be an integer from 1 to {max_count:,}, but got {count!r}.")
    returns = Sampler(tracks, max(count, _MIN_PATH_COUNT), seed).sample_returns([-1] * len(tracks))[..., :count]
    prices = np.empty((len(tracks), count, max_horizon))
    for symbol, track in enumerate(tracks):
        prices[symbol] = track.bars.close[track.cutoffs[-1]] * np.exp(returns[:, symbol].T, dtype=float)
    index = pd.MultiIndex.from_product([range(count), range(1, max_horizon + 1)], names=["path", "step"])
    return pd.DataFrame(prices.reshape(len(tracks), -1).T, index, [track.bars.symbol for track in tracks], copy=False)
