"""`ConceptClassifier`: the training core as a scikit-learn estimator, for use from memory."""
