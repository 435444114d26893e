"""Each command as a typed function: read the inputs, do the work, return a result."""
