"""A bundle behind HTTP. docs/serving.md is its manual."""
