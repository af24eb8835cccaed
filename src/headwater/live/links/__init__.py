"""A live run that is a part of a flow: its links to the other parts."""
