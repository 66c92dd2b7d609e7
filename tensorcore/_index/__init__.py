"""The search index and its shards."""
