"""Measure the time from a change in one of the app's forms to the symbol's updated page, without the browser.

Usage: python -m benchmarks.speed.app_response [TICKER]
"""

import sys
import tempfile
import time
from pathlib import Path

from candlecast.app.actions import perform_action
from candlecast.app.views import render_page
from candlecast.app.workspace import Workspace

CHANGES = {
    "a level": {"below": "-5%"},
    "a stop-loss and a take-profit": {"stop": "-4%", "take": "+8%"},
    "a moved stop-loss": {"stop": "-3%"},
    "an earnings date, with its backtest": {"earnings": "2019-01-08"},
}


def measure_action(workspace, name, action, texts):
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    perform_action(workspace, action, texts)
    workspace.scheduler.wait_until_idle()
    render_page(workspace, "forecast", {}, "")
    print(f"{name}: {time.perf_counter() - wall_start:.2f} s, or {time.process_time() - cpu_start:.2f} s of CPU time")


def main():
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory))
        ticker = sys.argv[1] if sys.argv[1:] else "sample:sp500"
        measure_action(workspace, "reading, the forecast and its backtest", "add", {"tickers": ticker})
        (symbol,) = workspace.library.selection.prices
        for name, texts in CHANGES.items():
            measure_action(workspace, name, "update", {"form": f"symbol:{symbol}", **texts})


if __name__ == "__main__":
    main()
