"""Do the tests notice when the code is wrong? `python -m audit` finds out."""
