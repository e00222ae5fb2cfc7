"""Time every command and its Python call on small, medium and large generated inputs."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

SIZES = {"small": 500, "medium": 2000, "large": 20_000}
SHORT_TRAINING = {"epochs": 2}
TASKS = {
    "check": ("check", "X.csv", {}),
    "forecast --no-backtest": ("forecast", "X.csv", {"backtest": False, "save": "model", "ledger": "ledger.db"}),
    "forecast": ("forecast", "X.csv", {}),
    "forecast --out (the report)": ("forecast", "X.csv", {"out": "out"}),
    "forecast --load": ("forecast", "X.csv", {"load": "model"}),
    "forecast --events": ("forecast", "X.csv", {"events": "events.csv"}),
    "forecast --stop --take": ("forecast", "X.csv", {"stop": "-5%", "take": "+10%"}),
    "risk (4 holdings)": ("risk", "shares", {"holdings": "holdings.csv"}),
    "backtest": ("backtest", "X.csv", {}),
    "ledger": ("ledger", "X.csv", {}),
    **{
        name: ("backtest", "X.csv", {"models": name, "refit_every": 0} | SHORT_TRAINING)
        for name in ("tcn", "transformer")
    },
    "tune --trials 6": ("tune", "X.csv", {"trials": 6}),
    **{
        name: ("backtest", "X.csv", {"recipe": name} | SHORT_TRAINING)
        for name in ("btc-lstm", "btc-dense", "stock-rnn")
    },
    "stock-trend": ("backtest", "X.csv", {"recipe": "stock-trend"} | SHORT_TRAINING),
    "crypto-direction": ("backtest", "coins", {"recipe": "crypto-direction", "target": "S0", "epochs": 1}),
}
SCALES = {"50 symbols x 10 years": (50, 2520, "B"), "500 symbols x 10 years": (500, 2520, "B")}
SCALES |= {"2 million minute bars": (1, 2_000_000, "min")}
CALL_SCRIPT = """
import json, sys, time
import candlecast as cc
name, arguments, options = json.loads(sys.argv[1])
def call():
    started = time.perf_counter()
    repr(getattr(cc, name)(*arguments, **options))
    return time.perf_counter() - started
cc.forecast("sample:sp500", last_bars=400, models="auto,gru", backtest=False)
print(call())
"""


def write_prices(path, bar_count, seed, freq):
    """Write a CSV file of OHLCV bars from a random walk with stochastic volatility."""
    rng = np.random.default_rng(seed)
    log_volatility = pd.Series(rng.normal(0, 3, bar_count)).ewm(halflife=20, adjust=False).mean().clip(-1, 1).to_numpy()
    volatility = np.exp(log_volatility) * (0.0005 if freq == "min" else 0.01)
    close = 100 * np.exp(np.cumsum(volatility * rng.standard_t(5, bar_count)))
    opening, (up, down) = np.r_[100, close[:-1]], np.exp(volatility * rng.exponential(0.5, (2, bar_count)))
    columns = {"Open": opening, "High": np.maximum(opening, close) * up, "Low": np.minimum(opening, close) / down}
    columns |= {"Close": close, "Volume": rng.lognormal(12 + log_volatility, 0.3).round()}
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame(columns, pd.date_range(end="2024-06-28", periods=bar_count, freq=freq, name="Date")).round(4).to_csv(
        path
    )


def measure_process(arguments, directory):
    """Return a Python process's elapsed seconds, its peak gigabytes including workers, and its output."""
    with tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *arguments], cwd=directory, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
                )
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        log.seek(0)
        if process.returncode:
            sys.exit(log.read())
        return seconds, peak / 2**30, log.read()


def measure_command_and_call(directory, name, source, options):
    """Time the command as a new process, and the Python call in a process that has already made a forecast."""
    arguments = ["ledger.db", source] if name == "ledger" else [source]
    flags = [
        f"--no-{key}" if value is False else f"--{key.replace('_', '-')}={value}" for key, value in options.items()
    ]
    seconds, peak, _ = measure_process(["-m", "candlecast", name, *arguments, *flags], directory)
    _, _, output = measure_process(
        ["-c", CALL_SCRIPT, json.dumps([name.replace("check", "read"), arguments, options])], directory
    )
    return f"{seconds:.1f} / {float(output.split()[-1]):.2f} / {peak:.1f}"


def measure_commands(root):
    for size, bar_count in SIZES.items():
        write_prices(root / size / "X.csv", bar_count, bar_count, "B")
        for seed in range(4):
            write_prices(root / size / "coins" / f"S{seed}.csv", bar_count, seed, "min")
            write_prices(root / size / "shares" / f"S{seed}.csv", bar_count, seed, "B")
        earnings_dates = pd.bdate_range(end="2024-07-03", periods=bar_count)[::-63]
        pd.DataFrame({"symbol": "X", "date": earnings_dates}).to_csv(root / size / "events.csv", index=False)
        (root / size / "holdings.csv").write_text("symbol,weight\nS0,0.4\nS1,0.3\nS2,0.2\nS3,0.1\n")
    print("Seconds for the command / seconds for the Python call / peak GB\n")
    print("| Task |", " | ".join(f"{bar_count:,} bars" for bar_count in SIZES.values()), "|\n|---|--:|--:|--:|")
    for label, task in TASKS.items():
        print(
            f"| `{label}` |",
            " | ".join(measure_command_and_call(root / size, *task) for size in SIZES),
            "|",
            flush=True,
        )


def measure_large_inputs(root):
    print("| `forecast --out` on | Seconds | Peak GB | MB written |\n|---|--:|--:|--:|")
    for label, (symbol_count, bar_count, freq) in SCALES.items():
        for seed in range(symbol_count):
            write_prices(root / label / f"S{seed}.csv", bar_count, seed, freq)
        seconds, peak, _ = measure_process(["-m", "candlecast", "forecast", label, "--out", "out"], root)
        output_megabytes = sum(path.stat().st_size for path in (root / "out").iterdir()) / 1e6
        print(f"| {label} | {seconds:.0f} | {peak:.1f} | {output_megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", action="store_true", help="time a full market and years of minute bars instead")
    run_benchmark = measure_large_inputs if parser.parse_args().scale else measure_commands
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(Path(directory))
