"""MLflow: runs, artifacts and the served model. No other package imports it."""
