"""Cost models and plan selection for MapReduce joins and matrix products."""
