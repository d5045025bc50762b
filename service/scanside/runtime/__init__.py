"""Device choice, ONNX sessions, kernel compilation and the worker pool."""
