"""From examples or a corpus to the batches of each step."""
