"""The tokenizer, input layouts, and readers for users' files."""
