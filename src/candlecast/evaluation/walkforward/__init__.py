"""Walk-forward evaluation: folds, jobs, the run plan and the run result."""
