"""What `ccr reproduce` runs. No other command uses it.

`theory` checks the paper's theorems, `presence` uses drawn scenes, and `experiments` and `cases`
use a user's data. Each experiment gives a figure, its numbers, and the claims that those decide.
"""
