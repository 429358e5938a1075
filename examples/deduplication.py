"""Removes near-duplicate documents in a Ray Data pipeline, by MinHash and connected components.

Usage: python examples/deduplication.py DOCUMENTS OUTPUT_DIRECTORY

DOCUMENTS is Parquet with the columns id and text. This runs on your Ray cluster.
"""

import sys
import zlib

import numpy as np
import pyarrow.compute as pc
import ray.data

import pregel

BAND_COUNT, BAND_SIZE = 20, 6  # 99.8% of pairs with a Jaccard similarity of 0.8 share a band
MULTIPLIERS = np.random.default_rng(0).integers(0, 2**64, BAND_COUNT * BAND_SIZE, np.uint64) | 1


def hash_bands(document: dict) -> list[dict]:
    """Return a row for each band of the MinHash signature of the document's word trigrams."""
    words = document["text"].lower().split()
    trigrams = (" ".join(words[i : i + 3]) for i in range(max(1, len(words) - 2)))
    hashes = np.array([zlib.crc32(trigram.encode()) for trigram in trigrams], np.uint64)
    signature = np.outer(MULTIPLIERS, hashes).min(axis=1)
    band_hashes = signature.reshape(BAND_COUNT, BAND_SIZE).sum(axis=1).view(np.int64).tolist()
    return [{"id": document["id"], "band": b, "hash": h} for b, h in enumerate(band_hashes)]


def deduplicate(documents: ray.data.Dataset) -> ray.data.Dataset:
    """Return the document with the smallest id of each group of near-duplicates."""
    bands = documents.flat_map(hash_bands)
    with pregel.load(bands, src="id", dst=["band", "hash"], bipartite=True) as graph:
        groups = pregel.connected_components(graph, buckets=True, sizes=True)
        originals = groups.filter(pc.field("id") == pc.field("component")).select(copies="size")
        return originals.join(documents).to_ray_dataset()


if __name__ == "__main__":
    deduplicate(ray.data.read_parquet(sys.argv[1])).write_parquet(sys.argv[2])
