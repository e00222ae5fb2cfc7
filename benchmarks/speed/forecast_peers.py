"""The peers' processes in `file_to_forecast`: each forecasts prices.csv in the working directory.

This module runs under `--peer-python`, so it must not import candlecast or use syntax newer than Python 3.12. Each
library is imported only by the code that uses it.
"""

import sys

import pandas as pd


def forecast_with_neuralforecast():
    from neuralforecast import NeuralForecast
    from neuralforecast.models import LSTM

    prices = pd.read_csv("prices.csv", parse_dates=["time"])
    # One decay, after the last step, equals the default of none, whose step size PyTorch rejects.
    forecaster = NeuralForecast([LSTM(h=10, num_lr_decays=1)], freq="D")
    forecaster.fit(pd.DataFrame({"unique_id": "x", "ds": prices["time"], "y": prices["close"]}))
    print(forecaster.predict())


def forecast_with_chronos():
    from chronos import Chronos2Pipeline

    closes = pd.read_csv("prices.csv")["close"].to_numpy()
    print(Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu").predict_quantiles([closes], 10))


if __name__ == "__main__":
    {"neuralforecast": forecast_with_neuralforecast, "chronos-2": forecast_with_chronos}[sys.argv[1]]()
