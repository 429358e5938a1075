"""Writes a worker's shard to a saved graph, and maps it back. See docs/saved-graphs.md."""
