"""Opening a bundle and running its graphs."""
