"""Training on onnxruntime: feeding the training graph, and Adam's step on the device."""
