"""Images and phrases to vectors: the encoders, the store, and the pipeline that fills it."""
