"""Talking to other programs over the network."""
