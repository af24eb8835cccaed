"""MQTT, through paho."""
