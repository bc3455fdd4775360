"""Benchmarks and experiments. docs/results.md and docs/results.md have the results."""
