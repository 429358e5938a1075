"""Counts in, seconds and decisions out. Imports neither pregel nor Ray."""
