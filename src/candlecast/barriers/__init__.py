"""Price levels: touch probabilities, stops, position sizes and their backtest."""
