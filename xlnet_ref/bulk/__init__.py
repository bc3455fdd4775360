"""A task over the rows of a file, with its results and its journal."""
