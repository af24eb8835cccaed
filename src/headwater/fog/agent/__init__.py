"""The process on a gateway."""
