"""tokenizer.onnx: from UTF-8 bytes to the model's inputs, for a Unigram vocabulary."""
