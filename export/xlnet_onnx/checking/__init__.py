"""Verifying a bundle against the spec, its own manifest, and earlier answers."""
