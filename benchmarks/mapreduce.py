"""Grouped jobs on Ray against scikit-learn and NumPy, on the same cores in the same run.

    python benchmarks/mapreduce.py [similarity] [matmul] [traffic]

Ray's start is timed separately. Each job's time includes sending inputs and collecting results.
"""

import argparse
import contextlib
import statistics
import threading
from collections.abc import Iterator
from functools import partial

import harness
import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from pregel.mapreduce import matmul, similarity_join
from pregel.units import format_bytes, parse_bytes

DIMENSIONS = 128
RADIUS = 0.4
MATMUL_REPEATS = 3


time_once = partial(harness.measure_seconds, repeats=1)


def generate_embeddings(count: int) -> np.ndarray:
    """Return unit vectors in clusters of about five, whose inner distances straddle the radius."""
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((count // 5, DIMENSIONS), np.float32)
    vectors = centers[rng.integers(len(centers), size=count)]
    vectors += 0.3 * rng.standard_normal(vectors.shape, np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@contextlib.contextmanager
def sample_worker_memory() -> Iterator[list[int]]:
    """Sample the growth of each Ray worker's private memory over its idle size."""

    def get_private_bytes(process: psutil.Process) -> int:
        memory = process.memory_info()
        return memory.rss - memory.shared

    def sample_until_done() -> None:
        while not done.wait(0.02):
            for process, idle_bytes in idle.items():
                with contextlib.suppress(psutil.NoSuchProcess):  # Ray stops idle workers
                    growth.append(get_private_bytes(process) - idle_bytes)

    children = psutil.Process().children(recursive=True)
    idle = {
        child: get_private_bytes(child) for child in children if child.name().startswith("ray::")
    }
    growth: list[int] = []
    done = threading.Event()
    sampler = threading.Thread(target=sample_until_done)
    sampler.start()
    try:
        yield growth
    finally:
        done.set()
        sampler.join()


def start_ray(workers: int) -> None:
    vectors = generate_embeddings(200)
    seconds, _ = time_once(
        lambda: similarity_join(vectors, 0.9, groups=4 * workers, workers=workers)
    )
    print(f"starting Ray and its workers: {seconds:.2f} s")


def time_similarity_join(
    vectors: np.ndarray, workers: int, memory: str
) -> tuple[float, set[tuple[int, int]]]:
    with sample_worker_memory() as growth:
        seconds, result = time_once(
            lambda: similarity_join(
                vectors, RADIUS, metric="euclidean", workers=workers, memory=memory
            )
        )
    inputs = result.cost.reducer_size * vectors[0].nbytes  # in the object store, so not private
    print(
        f"similarity join of {len(vectors):,} x {DIMENSIONS}: {seconds:.2f} s, "
        f"g = {result.plan.groups}, {len(result):,} pairs\n"
        f"  peak per reducer: {format_bytes(inputs)} of input + {format_bytes(max(growth))} "
        f"private = {(inputs + max(growth)) / parse_bytes(memory):.0%} of {memory}"
    )
    table = result.to_arrow()
    return seconds, set(zip(table["src"].to_pylist(), table["dst"].to_pylist(), strict=True))


def compare_similarity(options: argparse.Namespace) -> None:
    from sklearn.neighbors import NearestNeighbors

    vectors = generate_embeddings(options.vectors)
    seconds, pairs = time_similarity_join(vectors, options.workers, options.memory)
    # Euclidean is scikit-learn's fastest metric: the only one that it runs through BLAS in tiles.
    search = NearestNeighbors(radius=RADIUS, algorithm="brute", n_jobs=options.workers)
    with threadpool_limits(options.workers):
        peer_seconds, (_, neighbors) = time_once(
            lambda: search.fit(vectors).radius_neighbors(vectors)
        )
    expected = {(i, j) for i, row in enumerate(neighbors) for j in row.tolist() if i < j}
    for i, j in pairs ^ expected:
        distance = np.linalg.norm(vectors[i].astype(float) - vectors[j])
        assert abs(distance - RADIUS) < 1e-7, f"the results differ on {i}, {j} at {distance}"
    ratio = peer_seconds / seconds
    print(f"  scikit-learn: {peer_seconds:.2f} s, {len(expected):,} pairs; {ratio:.2f}x ours")


def compare_matmul(options: argparse.Namespace) -> None:
    for dtype in (np.float64, np.float32):
        a, b = np.random.default_rng(0).random((2, options.size, options.size), dtype)
        time_product(a, b, options.workers)


def time_product(a: np.ndarray, b: np.ndarray, workers: int) -> None:
    times = []
    for _ in range(MATMUL_REPEATS):
        seconds, result = time_once(lambda: matmul(a, b, workers=workers))
        with threadpool_limits(workers):
            peer_seconds, expected = time_once(lambda: a @ b)
        times.append((seconds, peer_seconds))
    assert np.allclose(result.matrix, expected, rtol=len(a) * np.finfo(a.dtype).eps, atol=0)
    seconds, peer_seconds = map(statistics.median, zip(*times, strict=True))
    print(
        f"{a.dtype} product of {len(a):,} x {len(a):,} ({result.plan.method}, "
        f"g = {result.plan.groups}): {seconds:.2f} s, NumPy {peer_seconds:.2f} s; "
        f"{seconds / peer_seconds:.2f}x"
    )


def compare_traffic(options: argparse.Namespace) -> None:
    a = np.random.default_rng(0).random((1152, 1152))  # which every g and g² below divides
    for g in (2, 3, 4):
        striped = matmul(a, a, method="1d", groups=g * g, workers=options.workers).cost
        blocked = matmul(a, a, method="2d", groups=g, workers=options.workers).cost
        assert striped.reducer_size == blocked.reducer_size
        print(
            f"q = {blocked.reducer_size:,}: "
            f"1D (g = {g * g}) moved {format_bytes(striped.bytes_moved)}, "
            f"2D (g = {g}) {format_bytes(blocked.bytes_moved)}; "
            f"ratio {blocked.bytes_moved / striped.bytes_moved:.4f}, "
            f"predicted {(2 + 3 * g) / (2 + 2 * g * g):.4f}"
        )


def main() -> None:
    parts = {"similarity": compare_similarity, "matmul": compare_matmul, "traffic": compare_traffic}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(parts))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--vectors", type=int, default=100_000)
    parser.add_argument("--memory", default="32MB", help="per reducer of the similarity join")
    parser.add_argument("--size", type=int, default=4096, help="of the matrices")
    options = parser.parse_args()
    start_ray(options.workers)
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
