"""Any program's file handling: safe writing, checked reading, and the keys that files may have."""
