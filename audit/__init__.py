"""Do the tests notice when the spec is wrong? `python -m audit` finds out."""
