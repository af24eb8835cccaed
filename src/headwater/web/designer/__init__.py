"""Drawing flows. The browser holds only the text of the flow, and each change is an edit of that."""
