"""The paper's experiments, and the comparison of methods."""
