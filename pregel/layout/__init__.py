"""The graph as plain arrays: vertex table, edge chunks, partitions, tiles and CSR indexes."""
