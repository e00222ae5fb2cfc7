"""Time `Forecaster.update` on one new bar, and report its largest difference from `forecast --load`."""

import argparse
import logging
import tempfile
import time

import numpy as np

import candlecast as cc

UPDATE_COUNT = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="sample:sp500")
    parser.add_argument("--bars", type=int, default=2000)
    arguments = parser.parse_args()
    logging.disable()
    table = cc.read(arguments.source).to_frame().tail(arguments.bars + UPDATE_COUNT)
    model = cc.fit(table[:-UPDATE_COUNT], backtest=False, progress=False)
    with tempfile.TemporaryDirectory() as directory:
        model.save(directory)
        expected = cc.forecast(table, load=directory, backtest=False, progress=False).table
    durations = []
    for row in range(len(table) - UPDATE_COUNT, len(table)):
        bar, timestamps = table[row : row + 1], [(time.perf_counter(), time.process_time())]
        result = model.update(bar)
        timestamps.append((time.perf_counter(), time.process_time()))
        live = result.table
        timestamps.append((time.perf_counter(), time.process_time()))
        durations.append(np.diff(timestamps, axis=0) * 1000)
    for name, (wall, cpu) in zip(("update", "then its table"), np.median(durations, axis=0), strict=True):
        print(f"{name}: {wall:.1f} ms, or {cpu:.1f} ms of CPU time (medians)")
    numeric_columns = expected.select_dtypes("number").columns
    print(
        f"largest relative difference: {(live[numeric_columns] / expected[numeric_columns] - 1).abs().max().max():.1e}"
    )


if __name__ == "__main__":
    main()
