"""Predicting tokens one after another: an incremental decoder, sampling and beam search."""
