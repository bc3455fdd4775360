"""Users' tables and texts in, results out, and the bulk job with its journal."""
