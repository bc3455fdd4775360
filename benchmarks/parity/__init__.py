"""Our answers beside transformers', from text, on trained weights. See docs/results.md."""
