"""Export to ONNX. `onnx` and `onnxruntime` are imported only when a model is exported."""
