"""Operators that learn."""
