"""The PyTorch and Keras workers of the `training` benchmark, and the timing loop of all its workers.

This module runs under `--peer-python`, so it must not import candlecast or use syntax newer than Python 3.12. Each
library is imported only by the code that uses it.
"""

import os
import sys
import time
import timeit
from itertools import pairwise
from types import SimpleNamespace

import numpy as np

from benchmarks.workers import serve_requests

REPEAT_COUNT, MIN_SECONDS = 2, 0.4
PREDICTION_WINDOW_COUNT, PREDICTION_BATCH_SIZE = 512, 256  # windows


class PyTorchTrainer:
    """Always uses the fused tanh, because PyTorch's recurrent layers do not support softsign."""

    def __init__(self, case, windows, targets, thread_count):
        import torch
        from torch import nn

        torch.set_num_threads(thread_count)
        torch.set_flush_denormal(True)
        layer, sizes = getattr(nn, case.kind.upper()), [case.inputs, *case.widths]
        if len(set(case.widths)) == 1:
            self.layers = [layer(case.inputs, case.widths[0], len(case.widths), batch_first=True)]
        else:
            self.layers = [layer(*pair, batch_first=True) for pair in zip(sizes, case.widths, strict=False)]
        self.head = nn.Linear(sizes[-1], 1)
        self.optimizer = torch.optim.Adam(nn.ModuleList([*self.layers, self.head]).parameters(), fused=True)
        self.case, self.windows, self.targets = case, torch.from_numpy(windows), torch.from_numpy(targets)

    def forward(self, values):
        for layer in self.layers:
            values = layer(values)[0]
        return self.head(values[:, -1])

    def train(self, epochs, on_epoch):
        import torch

        for _ in range(epochs):
            for rows in torch.randperm(self.case.examples).split(self.case.batch):
                self.optimizer.zero_grad()
                torch.nn.functional.mse_loss(self.forward(self.windows[rows]), self.targets[rows]).backward()
                self.optimizer.step()
            on_epoch()

    def predict(self):
        import torch

        with torch.inference_mode():
            for batch in self.windows[:PREDICTION_WINDOW_COUNT].split(PREDICTION_BATCH_SIZE):
                self.forward(batch)


class KerasTrainer:
    def __init__(self, case, windows, targets, thread_count):
        import keras

        layer = {"rnn": keras.layers.SimpleRNN, "lstm": keras.layers.LSTM, "gru": keras.layers.GRU}[case.kind]
        layers = [
            layer(width, activation=case.activation, return_sequences=depth < len(case.widths))
            for depth, width in enumerate(case.widths, 1)
        ]
        self.model = keras.Sequential([keras.Input((case.window, case.inputs)), *layers, keras.layers.Dense(1)])
        self.model.compile("adam", "mse")
        self.case, self.windows, self.targets = case, windows, targets

    def train(self, epochs, on_epoch):
        import keras

        examples = self.windows[: self.case.examples], self.targets[: self.case.examples]
        callback = keras.callbacks.LambdaCallback(on_epoch_end=on_epoch)
        self.model.fit(*examples, self.case.batch, epochs, verbose=0, callbacks=[callback])

    def predict(self):
        for start in range(0, PREDICTION_WINDOW_COUNT, PREDICTION_BATCH_SIZE):
            self.model.predict_on_batch(self.windows[start : start + PREDICTION_BATCH_SIZE])


def prepare_trainer(trainer_class, case, thread_count):
    """Build the network and run it once, so that compilation is not timed."""
    rng, count = np.random.default_rng(0), max(case.examples, PREDICTION_WINDOW_COUNT)
    windows = rng.standard_normal((count, case.window, case.inputs), np.float32)
    trainer = trainer_class(case, windows, windows[:, -1, :1].copy(), thread_count)
    trainer.train(1, lambda *_: None)
    trainer.predict()
    return trainer


def measure_trainer(trainer):
    """Return the minimum seconds of an epoch and of a prediction."""

    def measure_epoch():
        timestamps = []  # Timing starts after the first epoch, to exclude the fit's setup.
        trainer.train(REPEAT_COUNT + 1, lambda *_: timestamps.append(time.perf_counter()))
        return min(stop - start for start, stop in pairwise(timestamps))

    def measure_prediction():
        return min(timeit.repeat(trainer.predict, number=1, repeat=REPEAT_COUNT))

    return {"epoch": measure_minimum(measure_epoch), "prediction": measure_minimum(measure_prediction)}


def measure_minimum(measure_once):
    """Repeat `measure_once` for at least `MIN_SECONDS` and return the minimum, which excludes scheduling noise."""
    deadline, best = time.perf_counter() + MIN_SECONDS, measure_once()
    while time.perf_counter() < deadline:
        best = min(best, measure_once())
    return best


def serve_trainer(trainer_class, thread_count):
    """Serve requests: a case prepares a trainer, and None times the last one prepared."""
    trainer = None

    def handle_request(case):
        nonlocal trainer
        if case is None:
            return measure_trainer(trainer)
        trainer = prepare_trainer(trainer_class, SimpleNamespace(**case), thread_count)
        return None

    serve_requests(handle_request)


def main():
    framework, thread_count = sys.argv[1], int(sys.argv[2])
    os.environ["KERAS_BACKEND"] = "jax" if framework == "Keras/JAX" else "tensorflow"
    os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = str(thread_count)
    if framework == "Keras/JAX" and hasattr(os, "sched_setaffinity"):  # JAX starts one thread per visible core.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:thread_count])
    serve_trainer(PyTorchTrainer if framework == "PyTorch" else KerasTrainer, thread_count)


if __name__ == "__main__":
    main()
