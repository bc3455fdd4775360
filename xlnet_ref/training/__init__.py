"""Pretraining and fine-tuning: batches, the optimizer, and one loop that can be resumed."""
