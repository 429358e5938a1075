"""A value on the workers that can be computed again from its lineage."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

from pregel.driver.cluster import Cluster
from pregel.worker.result_tables import ColumnSpec
from pregel.worker.worker import Reference


class DistributedValue:
    """Holds its reference weakly, so a value that only a lineage mentions uses no memory."""

    def __init__(
        self, cluster: Cluster, compute: Callable[[], Reference], reference: Reference | None = None
    ) -> None:
        """`reference` is the result of `compute`, if that is known already."""
        self.cluster, self._compute = cluster, compute
        self._get_reference = (lambda: None) if reference is None else weakref.ref(reference)

    def materialize(self) -> Reference:
        """Return a valid reference, computing the value if it was freed or lost."""
        reference = self._get_reference()
        if reference is None or not self.cluster.is_valid(reference):
            reference = self._compute()
            self._get_reference = weakref.ref(reference)
        return reference


class StoredColumn(NamedTuple):
    """A result column: one of the arrays, in id order, of a distributed dict of arrays."""

    arrays: DistributedValue
    spec: ColumnSpec

    def materialize(self) -> Reference:
        """Return a reference to the column's array."""
        return self.arrays.materialize()[self.spec.array_name]
