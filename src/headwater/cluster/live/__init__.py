"""A live run on Kafka: a shard is a partition, and workers are actors that hold some."""
