"""Runs a flow: ordering, clocks, threads and checkpoints."""
