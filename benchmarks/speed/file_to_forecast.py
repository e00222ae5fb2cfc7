"""Time complete processes from a price file to a forecast: candlecast, NeuralForecast and Chronos-2."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import candlecast as cc
from benchmarks.workers import add_peer_python_option

PEER_SCRIPT = Path(__file__).with_name("forecast_peers.py")


def measure_process(command, directory):
    started = time.perf_counter()
    subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a file of one symbol's daily prices")
    add_peer_python_option(parser, "requirements-forecasters.txt")
    arguments = parser.parse_args()
    peer_command = [arguments.peer_python, PEER_SCRIPT]
    with tempfile.TemporaryDirectory() as directory:
        cc.read(arguments.source).to_frame().to_csv(Path(directory) / "prices.csv", index=False)
        neuralforecast_seconds = measure_process([*peer_command, "neuralforecast"], directory)
        # The first run may download the weights.
        chronos_seconds = min(measure_process([*peer_command, "chronos-2"], directory) for _ in range(2))
        print("| Process | Seconds | Times as fast as NeuralForecast | As Chronos-2 |\n|---|--:|--:|--:|")
        print(f"| NeuralForecast LSTM | {neuralforecast_seconds:.1f} | | |\n| Chronos-2 | {chronos_seconds:.1f} | | |")
        for options in ("--no-backtest", "--save model", "--load model"):
            command = [sys.executable, "-m", "candlecast", "forecast", "prices.csv", *options.split()]
            seconds = statistics.median(measure_process(command, directory) for _ in range(3))
            speedups = neuralforecast_seconds / seconds, chronos_seconds / seconds
            print("| `forecast {}` | {:.1f} | {:.1f} | {:.1f} |".format(options, seconds, *speedups))


if __name__ == "__main__":
    main()
