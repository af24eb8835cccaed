"""Runs many live flows in a few worker processes, and keeps them running."""
