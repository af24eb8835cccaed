"""The report of a run, as a page and as a few lines of text."""
