"""What `ccr reproduce` runs. No other command uses it, so a reader of the product can skip it.

`theory` and `generative` are the paper's synthetic experiments, `scenes` and `presence` the test on
drawn scenes, and the rest the paper's experiments on a user's data. Each experiment gives a figure,
its numbers, and the claims that those decide.
"""
