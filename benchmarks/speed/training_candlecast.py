"""The candlecast worker of the `training` benchmark."""

import sys

import numpy as np

from benchmarks.speed.training_peers import PREDICTION_WINDOW_COUNT, serve_trainer
from candlecast import threads
from candlecast.nn.heads import PointHead
from candlecast.nn.inference import predict
from candlecast.nn.network import build_network
from candlecast.nn.training import train
from candlecast.nn.windows import Windows
from candlecast.specs.network import BackboneSpec, TrainingSpec


class CandlecastTrainer:
    def __init__(self, case, windows, targets, thread_count):
        spec = BackboneSpec(kind=case.kind, widths=case.widths, activation=case.activation)
        self.network = build_network(spec, case.window, case.inputs, lambda width: PointHead(width, 1), 0)
        ends = np.arange(1, len(windows) + 1) * case.window - 1
        self.windows = Windows(windows.reshape(-1, case.inputs), ends, case.window, targets)
        self.case, self.thread_count = case, thread_count

    def train(self, epochs, on_epoch):
        spec = TrainingSpec(epochs=epochs, batch_size=self.case.batch)
        with threads.limit_cores(self.thread_count):
            train(self.network, self.windows.select_rows(slice(self.case.examples)), None, spec, 0, on_epoch=on_epoch)

    def predict(self):
        with threads.limit_cores(self.thread_count):
            predict(self.network, self.windows.select_rows(slice(PREDICTION_WINDOW_COUNT)))


if __name__ == "__main__":
    serve_trainer(CandlecastTrainer, int(sys.argv[2]))
