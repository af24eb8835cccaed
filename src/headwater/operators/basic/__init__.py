"""Operators on rows as they are."""
