"""Steps that find events."""
