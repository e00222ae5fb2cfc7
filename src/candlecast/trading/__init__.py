"""Simulated trading, after costs."""
