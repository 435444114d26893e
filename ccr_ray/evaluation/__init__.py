"""Judging and correcting one model: validation, the audit, concept labels, questions and edits."""
