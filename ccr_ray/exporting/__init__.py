"""A model with its image tower as one ONNX file, which runs without PyTorch."""
