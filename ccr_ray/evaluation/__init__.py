"""Is a model any good, and does it mean what it says: controls, audits and experiments."""
