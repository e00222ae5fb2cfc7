"""Volatility multipliers that are known in advance: seasonality, calendar effects, events and overnight gaps."""
