"""Search spaces, the Optuna study, trials, the Pareto front and the choice of a model."""
