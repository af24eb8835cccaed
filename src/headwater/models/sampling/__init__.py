"""Samples of streams and of arrays, after "Pattern Recognition and Event Detection on IoT Data-streams"."""
