"""What a model is used for. Each task is written once, for both backends."""
