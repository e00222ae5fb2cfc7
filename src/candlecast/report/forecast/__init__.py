"""The terminal output, summary.json and report.html of a forecast or backtest."""
