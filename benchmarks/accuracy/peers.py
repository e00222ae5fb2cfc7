"""Adapters that run other forecasters as candlecast models, on the same folds. The libraries run in `peer_worker`."""

from contextlib import contextmanager

import numpy as np

from benchmarks.workers import start_worker
from candlecast.features.returns import compute_split_adjusted_prices, log_returns
from candlecast.models.distribution import LEVELS, prediction_of
from candlecast.models.protocol import Fit


class NeuralForecastLstm:
    """A pooled LSTM with a Student-t loss, on returns standardized per symbol."""

    name, pooled = "neuralforecast", True
    WINDOW, MAX_FIT_BARS, PATH_COUNT = 60, 2500, 4000

    def __init__(self, call_worker):
        self._call_worker = call_worker

    def fit(self, prices, task):
        returns = {symbol: log_returns(prices[symbol])[1:][-self.MAX_FIT_BARS :] for symbol in task.symbols}
        scales = {symbol: np.abs(series).mean() for symbol, series in returns.items()}
        standardized = [(series / scales[symbol]).tolist() for symbol, series in returns.items()]
        fit_index = self._call_worker("fit", series=standardized, horizon=task.horizon, window=self.WINDOW)
        return Fit(task, metadata={"fit_index": fit_index, "scales": scales})

    def predict(self, fit, prices, cutoffs):
        rng, predictions = np.random.default_rng(0), {}
        for symbol, rows in cutoffs.items():
            scale = fit.metadata["scales"][symbol]
            windows = log_returns(prices[symbol])[rows[:, None] + np.arange(1 - self.WINDOW, 1)] / scale
            parameters = self._call_worker("predict", fit_index=fit.metadata["fit_index"], windows=windows.tolist())
            degrees, location, spread = np.reshape(parameters, (3, len(rows), -1, 1))
            paths = np.cumsum(
                location + spread * rng.standard_t(degrees, (*degrees.shape[:2], self.PATH_COUNT)), axis=1
            )
            predictions[symbol] = prediction_of(np.moveaxis(np.quantile(paths, LEVELS, axis=2), 0, 2) * scale)
        return predictions


class Chronos2:
    """Zero-shot on prices. With 120 million parameters, it forecasts only one cutoff in `CUTOFF_STRIDE`."""

    name, pooled = "chronos-2", True
    CONTEXT_LENGTH, CUTOFF_STRIDE = 512, 11

    def __init__(self, call_worker):
        self._call_worker = call_worker
        call_worker("load_weights")

    def fit(self, prices, task):
        return Fit(task)

    def predict(self, fit, prices, cutoffs):
        predictions = {}
        for symbol, rows in cutoffs.items():
            closes = compute_split_adjusted_prices(prices[symbol])
            quantiles = np.full((len(rows), fit.task.horizon, len(LEVELS)), np.nan)
            if len(selected := np.flatnonzero(rows % self.CUTOFF_STRIDE == 0)):
                contexts = [
                    (closes[: row + 1][-self.CONTEXT_LENGTH :] / closes[row]).tolist() for row in rows[selected]
                ]
                ratios = self._call_worker(
                    "predict", contexts=contexts, horizon=fit.task.horizon, levels=LEVELS.tolist()
                )
                quantiles[selected] = np.log(np.maximum(np.sort(ratios, axis=2), 1e-3))
            predictions[symbol] = prediction_of(quantiles)
        return predictions


PEERS = {peer.name: peer for peer in (NeuralForecastLstm, Chronos2)}


@contextmanager
def open_model(name, peer_python):
    """Yield the peer model `name`, backed by a worker process under the interpreter `peer_python`."""
    with start_worker(peer_python, "benchmarks.accuracy.peer_worker", name) as send_request:
        yield PEERS[name](lambda method, **arguments: send_request({"method": method, "arguments": arguments})())
