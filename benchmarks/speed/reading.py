"""Time `candlecast.read`, with its checks, against `pandas.read_csv` plus `to_datetime` on one generated file."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from candlecast.data import read

# Each style's strftime format, and the `to_datetime` options that parse it fastest.
TIME_FORMATS = {
    "iso": ("%Y-%m-%d %H:%M:%S", {}),
    "offset": ("%Y-%m-%dT%H:%M:%S+00:00", {}),
    "us": ("%m/%d/%Y %H:%M", {"format": "%m/%d/%Y %H:%M"}),
    "epoch": (None, {"unit": "s"}),
}


def write_minute_bars(path: Path, row_count: int, time_format: str | None) -> None:
    rng = np.random.default_rng(0)
    close = np.round(20_000 * np.exp(np.cumsum(rng.normal(0, 5e-4, row_count))), 2)
    open_ = np.r_[close[0], close[:-1]]
    wick = np.round(close * rng.exponential(2e-4, row_count), 2)
    seconds = pa.array(1_400_000_040 + 60 * np.arange(row_count))
    table = {
        "Date": pc.strftime(seconds.cast(pa.timestamp("s")), time_format) if time_format else seconds,
        "Open": open_,
        "High": np.round(np.maximum(open_, close) + wick, 2),
        "Low": np.round(np.minimum(open_, close) - wick, 2),
        "Close": close,
        "Volume": np.round(rng.lognormal(2, 1, row_count), 4),
    }
    csv.write_csv(pa.table(table), path, csv.WriteOptions(quoting_style="none"))


def measure_reader(reader: Callable[[], int], row_count: int) -> float:
    start = time.perf_counter()
    if (count := reader()) != row_count:
        raise SystemExit(f"Read {count:,} rows of {row_count:,}.")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--times", choices=TIME_FORMATS, default="iso")
    options = parser.parse_args()
    time_format, pandas_options = TIME_FORMATS[options.times]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "minutes.csv"
        write_minute_bars(path, options.rows, time_format)
        readers = (
            lambda: len(read(path)["minutes"]),
            lambda: len(pd.to_datetime(pd.read_csv(path)["Date"], **pandas_options)),
        )
        runs = [[measure_reader(reader, options.rows) for reader in readers] for _ in range(options.repeats)]
    candlecast_seconds, pandas_seconds = np.median(runs, axis=0)
    ratio = candlecast_seconds / pandas_seconds
    print(f"{options.times}: candlecast {candlecast_seconds:.2f} s, pandas {pandas_seconds:.2f} s, ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
