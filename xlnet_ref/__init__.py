"""XLNet in NumPy."""
