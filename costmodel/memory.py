"""The peak memory and disk space of one worker, from the sizes of its arrays.

The peak is the largest resident set of the worker's process, from loading to the end of a run: the
idle process, plus `estimate_overhead_bytes`, plus the data. The data is the greater of
`estimate_layout_bytes` and `estimate_run_bytes`, and is what a memory limit bounds. Spilled arrays
are not data: they are in files, which the kernel caches only while it has memory to spare.

Bytes per edge are counted from the arrays. Bytes per vertex cover many temporary arrays, so they
are measured; benchmarks/memory_forecast.py checks them.
"""

from dataclasses import dataclass, replace

from costmodel.traits import ProgramTraits

SHUFFLE_ROUND_BYTES = 16_000_000  # of edges that a worker sends in one all-to-all
_SPILL_BUFFER_BYTES = 40e6  # for the batches of edges that pass through memory


@dataclass(frozen=True, kw_only=True)
class WorkerFootprint:
    """The sizes of what the most loaded worker holds."""

    edge_count: float
    vertex_count: float = 0  # that it owns, or whose master it holds
    replica_count: float = 0  # summed over its partitions
    chunk_vertex_count: float = 0  # distinct vertices of each edge chunk, summed
    edge_value_bytes: float = 0
    id_bytes: float = 8
    hash_table_bytes: float = 0  # for its ids while they are read; 0 if dense or not yet known
    remote_fraction: float = 0  # of its edges that belong on other workers
    is_spilled: bool = False  # whether its edges and its read-only vertex arrays are on disk

    @property
    def mirror_count(self) -> float:
        return max(0.0, self.replica_count - self.vertex_count)


def estimate_overhead_bytes(on_ray: bool) -> float:
    """Return what any job adds to an idle process: kernels, readers and message buffers."""
    return 85e6 if on_ray else 45e6


def choose_storage(
    footprint: WorkerFootprint, memory_limit: float, traits: ProgramTraits | None = None
) -> WorkerFootprint:
    """Return `footprint`, spilled if its peak exceeds `memory_limit` and spilling lowers it."""
    spilled, peak_bytes = (
        replace(footprint, is_spilled=True),
        estimate_peak_bytes(footprint, traits),
    )
    should_spill = peak_bytes > max(memory_limit, estimate_peak_bytes(spilled, traits))
    return spilled if should_spill else footprint


def estimate_peak_bytes(footprint: WorkerFootprint, traits: ProgramTraits | None = None) -> float:
    """Return the peak of the data, from loading to the end of any run of a program."""
    run_bytes = estimate_run_bytes(footprint, traits) if traits else 0
    return max(estimate_layout_bytes(footprint), run_bytes)


def estimate_layout_bytes(footprint: WorkerFootprint) -> float:
    """Return the peak while edges are read, assigned to partitions and tiled."""
    edges, vertices = footprint.edge_count, footprint.vertex_count
    chunk_vertices, mirrors = footprint.chunk_vertex_count, footprint.mirror_count
    value_bytes, remote = footprint.edge_value_bytes, footprint.remote_fraction
    id_bytes = footprint.id_bytes
    numbering = chunk_vertices * 20 + max(vertices * 4, footprint.hash_table_bytes)
    if id_bytes > 8:  # text is stored for each chunk, sent to its owner, merged and sorted
        sent_bytes = (24 + 3 * id_bytes) * (remote > 0)
        text = chunk_vertices * (36 + id_bytes + sent_bytes) + vertices * (40 + id_bytes)
        numbering = max(numbering, text)
    if footprint.is_spilled:
        return min(_SPILL_BUFFER_BYTES, 2 * edges) + max(numbering, vertices * 24 + mirrors * 32)
    edge_list = edges * (8 + value_bytes)
    # A partitioner receives the key and degrees of each vertex of each chunk from its owner.
    assignment = 2 * edges + chunk_vertices * (32 + 48 * remote) + vertices * 8
    # The loaded edges are kept until the layout is complete, so that a failure loses nothing.
    tiling = edges * (6 + 1.5 * value_bytes) + vertices * 40 + mirrors * (66 + 24 * remote)
    tiling += chunk_vertices * 48 * remote
    graph = vertices * (24 + id_bytes) + chunk_vertices * 8
    return edge_list + max(numbering, graph + max(assignment, tiling))


def estimate_run_bytes(footprint: WorkerFootprint, traits: ProgramTraits) -> float:
    """Return the peak of a run of a program with these traits."""
    remote = footprint.remote_fraction
    lists = 0 if traits.kind == "dense" else 26  # of the active vertices and their messages
    if footprint.is_spilled:
        edges = min(_SPILL_BUFFER_BYTES, 2 * footprint.edge_count)
        # A master has no buffers for sending, and nothing is left over from earlier calls.
        master = 8 + traits.replica_bytes / 2 + footprint.id_bytes * (footprint.id_bytes > 8)
        if lists:
            master += (14 if traits.kind == "contracting" else 2 * lists) + 32 * remote
        mirror = 16.0 + lists + traits.replica_bytes
    else:
        edges = _estimate_run_edge_bytes(footprint, traits)
        master = 78 + traits.replica_bytes + footprint.id_bytes + 80 * remote
        master += lists * (1.5 if traits.kind == "contracting" else 2)
        mirror = 19 + lists + traits.replica_bytes + 30 * remote
    masters = footprint.vertex_count * (master + traits.master_bytes)
    return edges + masters + footprint.mirror_count * mirror


def estimate_resident_bytes(footprint: WorkerFootprint, is_partitioned: bool) -> float:
    """Return what a graph keeps in memory between calls."""
    if footprint.is_spilled:
        return 0
    edge = (4 if is_partitioned else 8) + footprint.edge_value_bytes
    vertex = 48 + footprint.id_bytes  # with its degrees, indices and address
    return footprint.edge_count * edge + footprint.vertex_count * vertex


def estimate_disk_bytes(footprint: WorkerFootprint, traits: ProgramTraits | None = None) -> float:
    """Return the peak size of a worker's spill files, from loading to the end of any run."""
    if not footprint.is_spilled:
        return 0
    value_bytes = footprint.edge_value_bytes
    # The loaded edges, their sorted runs on the sender and on the receiver, and the tiles.
    edge = (8 + value_bytes) * 9 / 8 + (4 + value_bytes) * (2 + footprint.remote_fraction)
    vertex_bytes = 48 * footprint.vertex_count + 40 * footprint.chunk_vertex_count
    run_bytes = _estimate_run_edge_bytes(footprint, traits) if traits else 0
    return vertex_bytes + max(footprint.edge_count * edge, run_bytes)


def _estimate_run_edge_bytes(footprint: WorkerFootprint, traits: ProgramTraits) -> float:
    edge = (4 + footprint.edge_value_bytes) * (1 + traits.index_entries_per_edge)
    if traits.kind == "collecting":  # the graph's edges remain, beside the layout by receiver
        edge += 8 + footprint.edge_value_bytes
    return footprint.edge_count * edge
