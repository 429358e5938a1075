"""The Leiden algorithm, and the modularity that it maximizes."""
