"""The server beside a pipeline behind a plain route. docs/deploying.md reports the results."""
