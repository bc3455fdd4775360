"""Looking inside a model: traces, their comparison, and pictures."""
