"""Sources that fetch from services on the web: one file for each."""
