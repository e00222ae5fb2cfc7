"""Runs jobs in local processes or on Dask, with checkpoints and cost estimates."""
