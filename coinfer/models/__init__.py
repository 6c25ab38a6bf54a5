"""Model folders: their manifest, and serving them through ONNX Runtime."""
