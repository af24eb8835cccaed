"""Runs that go on for ever: the input log, checkpoints, and what goes out."""
