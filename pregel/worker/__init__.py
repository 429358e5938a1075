"""Code that runs on a worker: its graph shards, and the superstep loop."""
