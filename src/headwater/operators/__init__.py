"""The steps that a flow can use, one to a file."""
