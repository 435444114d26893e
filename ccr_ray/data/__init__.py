"""Data as users have it: data set layouts, images, ready embeddings, concept lists and splits."""
