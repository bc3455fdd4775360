"""XLNet on onnxruntime."""
