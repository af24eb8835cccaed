"""A run on files: split the rows by key, play each shard, join what crosses keys, and write the parts."""
