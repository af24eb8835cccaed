"""Steps that repair readings."""
