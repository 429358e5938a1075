"""The traversal class of each execution mode."""

from pregel.compiler.binding import ExecutionMode
from pregel.traversal.alternating import AlternatingTraversal
from pregel.traversal.base import Traversal
from pregel.traversal.collect import CollectTraversal, MonotoneCollectTraversal
from pregel.traversal.contraction import ContractionTraversal
from pregel.traversal.monotone import MonotoneTraversal
from pregel.traversal.wide import WideTraversal

TRAVERSAL_CLASSES: dict[ExecutionMode, type[Traversal]] = {
    ExecutionMode.NO_EDGES: Traversal,
    ExecutionMode.DENSE: WideTraversal,
    ExecutionMode.FRONTIER: WideTraversal,
    ExecutionMode.ALTERNATING: AlternatingTraversal,
    ExecutionMode.MONOTONE: MonotoneTraversal,
    ExecutionMode.CONTRACTION: ContractionTraversal,
    ExecutionMode.COLLECT: CollectTraversal,
    ExecutionMode.MONOTONE_COLLECT: MonotoneCollectTraversal,
}
