"""The flow file: reading it, checking it, and finding its components."""
