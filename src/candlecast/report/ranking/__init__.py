"""The terminal output, summary.json and report.html of a ranking."""
