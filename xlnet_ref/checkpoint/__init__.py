"""Files to parameters and back, one module for each format."""
