"""Suggests phrases for a data set, and writes concept lists."""
