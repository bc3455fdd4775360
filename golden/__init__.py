"""Reference tensors from two other implementations. `python -m golden` regenerates them."""
