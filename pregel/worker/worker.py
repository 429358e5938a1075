"""A worker is a store of values by key, on which the driver calls functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import release_freed_memory
from pregel.worker.graph_shard import GraphShard
from pregel_jit import compile_clock


@dataclass(frozen=True, eq=False)
class Reference:
    """Stands for a value that every worker stores. In a call, it resolves to that value."""

    key: int
    generation: int = 0  # of the worker pool that holds the value
    item: str | None = None  # if set, the reference stands for `value[item]`
    owner: Reference | None = None  # keeps the whole value alive

    def __getitem__(self, item: str) -> Reference:
        return Reference(self.key, self.generation, item, self)


WORKER = Reference(-1)  # stands for the `Worker` itself
CONTEXT = Reference(-2)  # stands for its `WorkerContext`


class CallHeader(NamedTuple):
    """What a worker must do before a call."""

    released_keys: list[int]
    # A call that failed may have filled a cache on some workers only, which would desynchronize
    # their collectives.
    must_clear_caches: bool


class CallResult[R](NamedTuple):
    """A remote call's return value, with the compile time and traffic that it caused."""

    value: R
    compile_seconds: float
    bytes_other_node: int


class Worker:
    """Holds graph shards, running jobs and results. All workers get the same calls in order."""

    def __init__(self, context: WorkerContext) -> None:
        self.context = context
        self.idle_bytes = psutil.Process().memory_info().rss
        self.values: dict[int, object] = {}
        self._spilled_edge_count = 0  # of the largest graph that has spilled

    def execute[R](
        self, header: CallHeader, function: Callable[..., R], *arguments: object
    ) -> CallResult[R]:
        """Return `function(*arguments)`, with references resolved, and what the call cost."""
        for key in header.released_keys:
            self.values.pop(key, None)
        release_freed_memory(self._spilled_edge_count)  # what earlier calls left in the allocators
        if header.must_clear_caches:
            for value in self.values.values():
                if isinstance(value, GraphShard):
                    value.clear_cache()
        communicator = self.context.communicator
        compile_seconds, sent_bytes = compile_clock.seconds, communicator.bytes_other_node
        value = self.apply(function, *arguments)
        return CallResult(
            value,
            compile_clock.seconds - compile_seconds,
            communicator.bytes_other_node - sent_bytes,
        )

    def apply[R](self, function: Callable[..., R], *arguments: object) -> R:
        """Return `function(*arguments)`, resolving references among them and their dict values."""
        return function(*map(self._resolve, arguments))

    def store(self, key: int, function: Callable[..., object], *arguments: object) -> None:
        """Store the result of `function(*arguments)` under `key`."""
        self.values[key] = function(*arguments)

    def store_first[S](
        self, key: int, function: Callable[..., tuple[object, S]], *arguments: object
    ) -> S:
        """Store the first result of `function(*arguments)` under `key`, and return the second."""
        self.values[key], summary = function(*arguments)
        if isinstance(shard := self.values[key], GraphShard) and shard.context.storage.is_spilling:
            self._spilled_edge_count = max(self._spilled_edge_count, shard.stats.edge_count)
        return summary

    def _resolve(self, argument: object) -> object:
        if type(argument) is dict:
            return {name: self._resolve(value) for name, value in argument.items()}
        if not isinstance(argument, Reference):
            return argument
        if argument.key < 0:
            return self if argument.key == WORKER.key else self.context
        value = self.values[argument.key]
        return value if argument.item is None else value[argument.item]  # type: ignore[index]
