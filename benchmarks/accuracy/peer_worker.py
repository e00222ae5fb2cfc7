"""The calls into NeuralForecast and Chronos-2 that `peers` requests.

This module runs under `--peer-python`, so it must not import candlecast or use syntax newer than Python 3.12. Each
library is imported only by the code that uses it.
"""

import logging
import sys

import numpy as np
import pandas as pd

from benchmarks.workers import serve_requests


class NeuralForecastWorker:
    def __init__(self):
        self._forecasters = []

    def fit(self, series, horizon, window):
        """Fit one LSTM on all of `series`, and return the fit's index."""
        from neuralforecast import NeuralForecast
        from neuralforecast.losses.pytorch import DistributionLoss
        from neuralforecast.models import LSTM

        logging.disable(logging.WARNING)
        network = LSTM(
            h=horizon,
            input_size=window,
            encoder_n_layers=1,
            encoder_hidden_size=32,
            decoder_hidden_size=32,
            hist_exog_list=["size"],
            loss=DistributionLoss("StudentT", level=[80], return_params=True, num_samples=10),
            scaler_type="identity",
            max_steps=600,
            learning_rate=3e-3,
            num_lr_decays=2,
            windows_batch_size=256,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        forecaster = NeuralForecast([network], freq=1)
        forecaster.fit(pd.concat(build_frame(index, np.array([values])) for index, values in enumerate(series)))
        self._forecasters.append(forecaster)
        return len(self._forecasters) - 1

    def predict(self, fit_index, windows):
        """Return the Student-t degrees of freedom, location and scale, each flattened over windows and steps."""
        table = self._forecasters[fit_index].predict(build_frame(0, np.array(windows)))
        return [table[f"LSTM-{name}"].tolist() for name in ("df", "loc", "scale")]


class ChronosWorker:
    def load_weights(self):
        from chronos import Chronos2Pipeline

        self._pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")

    def predict(self, contexts, horizon, levels):
        """Return quantiles of shape (context, step, level)."""
        quantiles, _ = self._pipeline.predict_quantiles([np.array(context) for context in contexts], horizon, levels)
        return np.concatenate(quantiles).tolist()


def build_frame(first_id, series):
    """Convert `series`, of shape (series, time), to NeuralForecast's long format."""
    ids, times = np.indices(series.shape).reshape(2, -1)
    values = series.ravel()
    return pd.DataFrame({"unique_id": first_id + ids, "ds": times, "y": values, "size": np.abs(values)})


if __name__ == "__main__":
    worker = {"neuralforecast": NeuralForecastWorker, "chronos-2": ChronosWorker}[sys.argv[1]]()
    serve_requests(lambda request: getattr(worker, request["method"])(**request["arguments"]))
