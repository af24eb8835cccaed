"""InfluxDB and PostgreSQL, as sources and as sinks."""
