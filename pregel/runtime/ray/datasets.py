"""Converts Ray Datasets to sources, and results to Datasets. Workers fetch blocks directly."""

import copy
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from pregel.errors import InputError
from pregel.io import ReadOptions, Source, open_source
from pregel.io.paths import format_error
from pregel.io.tables import LazyTable
from pregel.runtime.ray import session
from pregel.runtime.ray.errors import translate_ray_errors


def is_dataset(value: object) -> bool:
    """Return whether `value` is a Ray Dataset, without importing Ray."""
    return isinstance(value, getattr(sys.modules.get("ray.data"), "Dataset", ()))


def open_dataset_source(
    source: Any, options: ReadOptions, memory_limit: int | None = None
) -> Source:
    """Call `open_source`, where `source` and `options.vertices` may each be a Dataset.

    A Dataset is executed here, once. Call this before workers reserve the CPUs that it needs.
    """
    options = replace(options, vertices=wrap_dataset(options.vertices))
    return open_source(wrap_dataset(source), options, memory_limit)


def wrap_dataset(value: Any) -> Any:
    """Execute a Dataset, and return it as a table that readers accept. Return others unchanged."""
    return _DatasetTable(value) if is_dataset(value) else value


def to_dataset(tables: Sequence[Any]) -> Any:
    """Return a Dataset of the Arrow tables that the object references `tables` hold.

    It lives as long as the references' owner, so pass those that the driver's own calls returned.
    """
    session.connect()
    import ray.data

    return ray.data.from_arrow_refs(list(tables))


class _Block(NamedTuple):
    """A non-empty block, and its range of rows within the Dataset."""

    start: int
    stop: int
    reference: Any


class _BlockSchema(NamedTuple):
    """The columns of one block."""

    schema: pa.Schema
    columns_with_nulls: list[str]


class _DatasetTable(LazyTable):
    """A materialized Dataset, as references to its blocks."""

    name = "the Dataset"

    def __init__(self, dataset: Any) -> None:
        ray = session.connect()
        try:
            if not isinstance(dataset, ray.data.dataset.MaterializedDataset):
                dataset = dataset.materialize()
        except ray.exceptions.RayTaskError as error:
            raise InputError(f"the Dataset failed: {format_error(error.cause)}") from error
        self._blocks: list[_Block] = []
        self.row_count = 0
        for bundle in dataset.iter_internal_ref_bundles():
            for reference, metadata in zip(bundle.block_refs, bundle.metadata, strict=True):
                if metadata.num_rows:
                    start, self.row_count = self.row_count, self.row_count + metadata.num_rows
                    self._blocks.append(_Block(start, self.row_count, reference))
        # Blocks may differ in type, and the Dataset's own schema may be that of an empty one.
        inspected = _inspect_blocks([block.reference for block in self._blocks])
        self._columns_with_nulls = {
            name for block in inspected for name in block.columns_with_nulls
        }
        schemas = [block.schema for block in inspected] or [_get_declared_schema(dataset)]
        self.schema = _unify_schemas(schemas)

    def has_nulls(self, column: int) -> bool:
        return self.schema.names[column] in self._columns_with_nulls

    def restrict(self, start: int, stop: int, columns: list[int]) -> _DatasetTable:
        table = copy.copy(self)
        table._blocks = [
            block for block in self._blocks if block.start < stop and start < block.stop
        ]
        return table

    def read_batches(self, start: int, stop: int, columns: list[int]) -> Iterator[pa.RecordBatch]:
        names = [self.schema.names[column] for column in columns]
        for block in self.restrict(start, stop, columns)._blocks:
            table = _fetch_block(block.reference)
            if missing := set(names) - set(table.column_names):
                raise InputError(f"{self.name}, row {block.start + 1}: no column {missing.pop()!r}")
            offset = max(start - block.start, 0)
            yield from table.select(names).slice(offset, stop - block.start - offset).to_batches()


def _fetch_block(reference: Any) -> pa.Table:
    """Return a block as an Arrow table. An Arrow block avoids the slow import of Ray Data."""
    import ray

    if isinstance(block := ray.get(reference), pa.Table):
        return block
    from ray.data.block import BlockAccessor

    return BlockAccessor.for_block(block).to_arrow()


def _inspect_blocks(references: list[Any]) -> list[_BlockSchema]:
    """Return the schema of each block, which is read on the node that holds it.

    Each other node runs one task, since a task for each block would start as many processes.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    local_node = ray.get_runtime_context().get_node_id()
    locations = ray.experimental.get_object_locations(references)
    by_node = defaultdict(list)
    for reference in references:
        nodes = locations.get(reference, {}).get("node_ids") or [local_node]
        by_node[local_node if local_node in nodes else nodes[0]].append(reference)
    local_references = by_node.pop(local_node, [])
    read_remotely = ray.remote(num_cpus=0)(_read_schemas)
    tasks = []
    for node, group in by_node.items():
        affinity = NodeAffinitySchedulingStrategy(node, soft=True)
        tasks.append(read_remotely.options(scheduling_strategy=affinity).remote(group))
    with translate_ray_errors():
        schemas = chain(_read_schemas(local_references), *ray.get(tasks))
        by_reference = dict(zip(chain(local_references, *by_node.values()), schemas, strict=True))
    return [by_reference[reference] for reference in references]


def _read_schemas(references: list[Any]) -> list[_BlockSchema]:
    """Fetch each block in turn, and return its schema."""
    return [
        _BlockSchema(table.schema, [name for name in table.column_names if table[name].null_count])
        for table in map(_fetch_block, references)
    ]


def _get_declared_schema(dataset: Any) -> pa.Schema:
    """Return the schema of a Dataset with no rows, which may have no columns either."""
    schema = dataset.schema()
    if schema is None or not schema.names:
        return pa.schema({"src": pa.null(), "dst": pa.null()})
    types = (type_ if isinstance(type_, pa.DataType) else pa.null() for type_ in schema.types)
    return pa.schema(zip(schema.names, types, strict=True))


def _unify_schemas(schemas: list[pa.Schema]) -> pa.Schema:
    """Return each column with its widest type, or as text if its types are incompatible."""
    fields: dict[str, pa.Field] = {}
    for field in chain.from_iterable(schemas):
        pair = [pa.schema([fields.setdefault(field.name, field)]), pa.schema([field])]
        try:
            fields[field.name] = pa.unify_schemas(pair, promote_options="permissive").field(0)
        except pa.ArrowException:
            fields[field.name] = field.with_type(pa.large_string())
    return pa.schema(fields.values())
