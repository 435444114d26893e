"""Errors, options, progress, and the few types that every layer passes on."""
