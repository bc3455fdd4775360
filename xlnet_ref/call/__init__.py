"""The array call that both backends share. transformers' conventions end here."""
