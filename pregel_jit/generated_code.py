"""A disk cache for the bytecode that `dataclasses` and `namedtuple` generate for each class.

No .pyc file holds it, so every process compiles it again: for the engine, a tenth of a small job.
"""

import collections
import contextlib
import dataclasses
import importlib.util
import marshal
from collections.abc import Iterator
from functools import partial
from types import CodeType
from typing import Any

from pregel_jit.directories import get_cache_directory
from pregel_jit.disk_cache import read_entry, write_entry


@contextlib.contextmanager
def cache_generated_code() -> Iterator[None]:
    """Compile the source text that those two modules evaluate in the block only if it is new."""
    path = get_cache_directory("kernels") / f"generated-{importlib.util.MAGIC_NUMBER.hex()}"
    codes: dict[str, CodeType] = marshal.loads(entry) if (entry := read_entry(path)) else {}
    cached_count = len(codes)

    def evaluate(mode: str, source: str, *scopes: Any) -> Any:
        if source not in codes:
            codes[source] = compile(source, "<string>", mode)
        return eval(codes[source], *scopes)

    # These shadow the built-in functions, in one module each.
    vars(dataclasses)["exec"] = partial(evaluate, "exec")
    vars(collections)["eval"] = partial(evaluate, "eval")
    try:
        yield
    finally:
        del vars(dataclasses)["exec"], vars(collections)["eval"]
    if len(codes) > cached_count:
        write_entry(path, marshal.dumps(codes.copy()))
