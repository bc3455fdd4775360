"""Do the tests notice when the code is wrong? `python -m tests.audit` finds out."""
