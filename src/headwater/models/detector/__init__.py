"""The default anomaly detector."""
