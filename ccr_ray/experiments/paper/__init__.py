"""The paper's experiments. Each gives a figure, its numbers, and claims judged from those."""
