"""Strongly connected components: a parallel search, and a serial solver for what it leaves."""
