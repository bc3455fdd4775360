"""A bundle behind HTTP. docs/deploying.md is its manual."""
