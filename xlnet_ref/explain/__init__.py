"""Pictures and tables of what a model does with one sentence."""
