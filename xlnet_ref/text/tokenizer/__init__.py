"""Text to token ids and back, and a tokenizer's files."""
