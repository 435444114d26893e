"""Constrained Concept Refinement itself. It needs PyTorch, and neither Ray, Optuna nor MLflow."""
