"""The CPU trainer: one dense product a step, and compiled kernels over the active concepts."""
