"""`python -m benchmarks.speed`: our speed and memory beside the peers', in one run."""
