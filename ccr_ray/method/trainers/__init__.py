"""Three trainers that compute the same steps: plain, sparse (CPU) and graph (GPU)."""
