"""Portfolio valuation, historical scenarios and risk."""
