"""Home Assistant: its states through the WebSocket API, and our results through MQTT discovery."""
