"""Text to ids: the tokenizers, and the layouts of a model's input."""
