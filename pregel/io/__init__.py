"""Reads files and tables as Arrow batches of edges and vertices, and writes results as files."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
