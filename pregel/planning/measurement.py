"""Converts between the engine's layouts and metrics and the cost model's counts."""

import numpy as np

from costmodel.fitting import TimedRun
from costmodel.frontiers import Activity
from costmodel.stages import JobSize, LayoutSize
from costmodel.supersteps import INDEX_BYTES, Counts, Placement, Supersteps, compute_miss_rate
from costmodel.traits import ProgramTraits
from pregel.layout.statistics import LayoutStats
from pregel.traversal.metrics import DISTANCES, PHASES, ScanKind

# Linking a master costs as much as this many edges within one component, and a mirror twice that.
_UNION_WORK = 12


def build_placement(layout: LayoutStats, job: JobSize) -> Placement:
    """Return where the partitions of `layout` run on the cluster of `job`."""
    by_distance = layout.mirror_counts + layout.remote_mirror_counts
    fractions = by_distance / np.maximum(by_distance.sum(axis=1, keepdims=True), 1e-9)
    fractions[:, 1] += fractions[:, 2]
    return Placement(
        workers=layout.workers,
        worker_count=job.worker_count,
        thread_count=job.thread_count,
        cpu_count=job.cpu_count,
        miss_rates=compute_miss_rate(layout.cache_use[:, 0], job.hot_vertex_count),
        remote_fractions=fractions[:, 1:],
    )


def get_layout_size(layout: LayoutStats, job: JobSize) -> LayoutSize:
    """Return the work of the busiest thread and worker in building `layout`."""
    placement = build_placement(layout, job)
    edge_counts, replica_counts = layout.edge_counts.astype(float), layout.replica_counts
    return LayoutSize(
        partition_count=layout.partition_count,
        thread_edge_count=float(placement.compute_makespan(edge_counts, is_threaded=True)),
        worker_edge_count=float(layout.sum_by_worker(edge_counts).max()),
        worker_replica_count=float(layout.sum_by_worker(replica_counts).max()),
        worker_mirror_count=float(layout.sum_by_worker(layout.mirror_counts.sum(axis=1)).max()),
        partition_replica_count=float(replica_counts.max()),
    )


def measure_run(
    records: np.ndarray,
    total_seconds: float,
    layout: LayoutStats,
    traits: ProgramTraits,
    placement: Placement,
) -> TimedRun:
    """Return the counts and times in `records`, which are whole supersteps on `layout`."""
    rows = records[np.lexsort((records["partition"], records["superstep"]))]
    rows = rows.reshape(-1, layout.partition_count)
    is_init, scan_kind = rows["superstep"] == 0, rows["gather_sparse"]
    scanned = rows["gather_edges_scanned"] * ~is_init

    def count_indexed(phase: str, items: np.ndarray, item_bytes: int) -> np.ndarray:
        sent_bytes = sum(rows[f"{phase}_bytes_{distance}"] for distance in DISTANCES)
        return np.clip((sent_bytes - items * item_bytes) / INDEX_BYTES, 0, items)

    messages_sent, updates_sent = rows["gather_messages_shipped"], rows["apply_values_shipped"]
    counts = Counts(
        started=rows["apply_vertices"] * is_init,
        applied=rows["apply_vertices"] * ~is_init,
        dense_edges=scanned * np.isin(scan_kind, [ScanKind.DENSE, ScanKind.PULL_TILES]),
        sparse_edges=scanned * (scan_kind == ScanKind.SPARSE),
        pulled_edges=(scanned + layout.replica_counts) * (scan_kind == ScanKind.PULL),
        contracted_edges=_get_contraction_work(layout) * (rows["gather_edges_scanned"] > scanned),
        swept_replicas=layout.replica_counts * (scanned > 0) * (scan_kind != ScanKind.SPARSE),
        messages=rows["gather_messages"],
        receivers=rows["gather_merged_messages"],
        direct_messages=rows["gather_tells"] + rows["apply_asks"],
        updates_read=rows["gather_values_read"],
        messages_sent=messages_sent,
        messages_read=rows["reduce_messages_read"],
        updates_sent=updates_sent,
        indexed_messages=count_indexed("gather", messages_sent, traits.message_bytes),
        indexed_updates=count_indexed("apply", updates_sent, traits.update_bytes),
        gather_batches=rows["gather_parcels"],
        apply_batches=rows["apply_parcels"],
    )
    return TimedRun(
        supersteps=_build_supersteps(counts, np.ones(len(rows)), is_init[:, 0], traits, placement),
        partition_seconds={phase: rows[f"{phase}_seconds"] for phase in PHASES},
        total_seconds=total_seconds,
    )


def measure_activity(run: Supersteps, layout: LayoutStats, traits: ProgramTraits) -> Activity:
    """Return the counts of `run` relative to `layout`. An absent superstep 0 gets an empty row."""
    counts, repeats = run.counts, run.repeats
    if not run.is_init[0]:
        counts = Counts(*(np.vstack([0 * rows[0], rows]) for rows in counts))
        repeats = np.r_[0, repeats]
    pairs = zip(counts, _get_denominators(layout, traits), strict=True)
    fractions = Counts(*(rows / np.maximum(denominator, 1) for rows, denominator in pairs))
    if layout.partition_count == 1:  # on other layouts, mirrors are as active as their masters
        active, indexed = fractions.applied, fractions.applied * (traits.kind != "dense")
        fractions = fractions._replace(
            updates_read=active, messages_sent=active, messages_read=active,
            updates_sent=active + fractions.started, indexed_messages=indexed,
            indexed_updates=indexed, gather_batches=np.sign(active), apply_batches=np.sign(active),
        )  # fmt: skip
    return Activity(fractions=fractions, repeats=repeats)


def predict_supersteps(
    activity: Activity, layout: LayoutStats, traits: ProgramTraits, placement: Placement
) -> Supersteps:
    """Return the counts that `activity` gives on `layout`."""
    fractions = activity.fractions
    if fractions.applied.shape[1] not in (1, layout.partition_count):
        fractions = Counts(*(rows.mean(axis=1, keepdims=True) for rows in fractions))
    counts = Counts(*map(np.multiply, fractions, _get_denominators(layout, traits), strict=True))
    counts = counts._replace(
        gather_batches=np.minimum(counts.gather_batches, counts.messages_sent),
        apply_batches=np.minimum(counts.apply_batches, counts.updates_sent),
    )
    is_init = np.arange(len(activity.repeats)) == 0
    return _build_supersteps(counts, activity.repeats, is_init, traits, placement)


def _get_contraction_work(layout: LayoutStats) -> np.ndarray:
    return layout.edge_counts + _UNION_WORK * (
        layout.replica_counts + layout.mirror_counts.sum(axis=1)
    )


def _get_denominators(layout: LayoutStats, traits: ProgramTraits) -> Counts[np.ndarray]:
    """Return what each count of a partition is proportional to."""
    masters, edges = layout.master_counts, layout.edge_counts
    # A layout by receiver stores an edge for each direction.
    traversals = edges * (1 if traits.kind == "collecting" else traits.forward + traits.backward)
    mirrors, copies = layout.mirror_counts.sum(axis=1), layout.remote_mirror_counts.sum(axis=1)
    return Counts(
        started=masters, applied=masters, dense_edges=traversals, sparse_edges=traversals,
        pulled_edges=traversals, contracted_edges=_get_contraction_work(layout),
        swept_replicas=masters + mirrors, messages=traversals,
        receivers=masters + mirrors, direct_messages=masters, updates_read=mirrors,
        messages_sent=mirrors, messages_read=copies, updates_sent=copies, indexed_messages=mirrors,
        indexed_updates=copies, gather_batches=layout.peer_counts, apply_batches=layout.peer_counts,
    )  # fmt: skip


def _get_scanned_bytes(traits: ProgramTraits) -> int:
    if traits.kind == "contracting" or traits.can_pull:  # it scans stars in order, or reads flags
        return 2
    return traits.update_bytes + traits.message_bytes


def _build_supersteps(
    counts: Counts[np.ndarray],
    repeats: np.ndarray,
    is_init: np.ndarray,
    traits: ProgramTraits,
    placement: Placement,
) -> Supersteps:
    return Supersteps(
        counts=counts,
        repeats=repeats,
        is_init=is_init,
        placement=placement,
        message_bytes=traits.message_bytes,
        update_bytes=traits.update_bytes,
        scanned_bytes=_get_scanned_bytes(traits),
    )
