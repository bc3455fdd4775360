"""Holding a bundle to the spec, to its own record, and to earlier answers."""
