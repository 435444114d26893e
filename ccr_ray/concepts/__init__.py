"""Finding phrases for a data set: where candidates come from, and which of them are kept."""
