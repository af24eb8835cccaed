"""Files and frames to rows, and rows to frames and files."""
