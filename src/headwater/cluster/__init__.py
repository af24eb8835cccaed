"""A flow on a Ray cluster. Shards of the devices run on its workers, and the rest in the process that started it."""
