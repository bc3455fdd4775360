"""Benchmarks and experiments. docs/speed.md and docs/experiments.md have the results."""
