"""A portfolio's value at risk and expected shortfall, and their backtests."""
