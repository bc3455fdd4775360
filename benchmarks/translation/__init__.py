"""English to German on Multi30K."""
