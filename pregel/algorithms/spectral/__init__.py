"""Centralities that are eigenvectors or resolvents of the adjacency matrix."""
