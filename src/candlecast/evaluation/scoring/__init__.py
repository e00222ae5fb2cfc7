"""Scores and statistical comparisons of forecasts. The `report` package formats them."""
