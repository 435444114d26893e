"""Local and remote files, atomic writes, locks and redaction."""
