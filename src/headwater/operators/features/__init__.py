"""Operators that make features for models."""
