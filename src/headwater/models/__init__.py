"""Learners on arrays. They know nothing of flows, clocks or files."""
