"""Exceptions of this package. Each message is one line that includes the remedy."""


class PartitionerError(ValueError):
    """A partitioner, its input or its output is invalid."""


class PartitionerMemoryError(MemoryError):
    """A partitioner exceeds its memory limit. Raised on every worker, with the same message."""
