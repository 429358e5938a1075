"""Fixed-length vectors in compiled code. Importing this package extends Numba with their type."""

import hashlib
from importlib.resources import files

from pregel.compiler.vectors.rewriting import build_pipeline
from pregel.compiler.vectors.value_type import VectorType, load_vector, store_vector

__all__ = ["SOURCE_DIGEST", "VectorType", "build_pipeline", "load_vector", "store_vector"]

# A kernel's cache key does not reach Numba's extensions, so it must include this.
SOURCE_DIGEST = hashlib.blake2b(
    b"".join(sorted(f.read_bytes() for f in files(__name__).iterdir() if f.name.endswith(".py"))),
    digest_size=4,
).hexdigest()
load_vector._defn.source_digest = store_vector._defn.source_digest = SOURCE_DIGEST
