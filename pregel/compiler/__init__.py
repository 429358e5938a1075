"""Specializes a vertex program to a graph's schema, and compiles it into kernels."""
