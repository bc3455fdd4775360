"""The server beside a pipeline behind a plain route. docs/serving.md reports the results."""
