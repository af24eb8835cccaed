"""The knowledge graph of devices, clusters and events."""
