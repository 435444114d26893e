"""The review page: a local server on which a person teaches and corrects a model."""
