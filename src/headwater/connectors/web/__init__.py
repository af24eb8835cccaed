"""Sources and sinks that speak HTTP or WebSocket."""
