"""The traversal of a program that chooses its direction anew for each superstep."""

from dataclasses import replace

from pregel.compiler.debug import RecordView
from pregel.errors import ProgramError
from pregel.layout.csr import EdgeDirections
from pregel.traversal.base import Traversal, TraversalContext
from pregel.traversal.buffers import Frontier
from pregel.traversal.metrics import PartitionMetrics
from pregel.traversal.wide import WideTraversal


class AlternatingTraversal(Traversal):
    """Delegates to a `WideTraversal` for each direction that `superstep_direction` returns."""

    def __init__(self, context: TraversalContext) -> None:
        super().__init__(context)
        self._run = RecordView(context.buffers.run[0])
        self._traversals: dict[EdgeDirections, WideTraversal] = {}

    def scan(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        context = self._context
        assert context.bound.program.superstep_direction
        direction = context.bound.program.superstep_direction(self._run)
        if direction not in ("out", "in", "both"):
            raise ProgramError(
                f'superstep_direction must return "out", "in" or "both", not {direction!r}'
            )
        directions = EdgeDirections.resolve(direction, not context.directions.undirected)
        if directions not in self._traversals:
            self._traversals[directions] = WideTraversal(replace(context, directions=directions))
        return self._traversals[directions].scan(frontier, metrics)

    def warm_up(self, frontier: Frontier, metrics: PartitionMetrics) -> None:
        WideTraversal(self._context).warm_up(frontier, metrics)
