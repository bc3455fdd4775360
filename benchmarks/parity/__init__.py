"""Our answers beside transformers', from text, on trained weights. docs/parity.md has the table."""
