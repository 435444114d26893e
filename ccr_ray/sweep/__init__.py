"""Sweeps: search spaces, the study, the trial and Pareto fronts."""
