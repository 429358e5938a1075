"""A disk cache for compiled kernels that concurrent processes can share.

Numba's own cache ignores globals and callees, so it can serve stale code, and concurrent writers
can corrupt its index. Here an entry is one file that is named by a digest of all its inputs and
renamed into place. It starts with a checksum, because corrupt machine code would load and run.
"""

import contextlib
import hashlib
import io
import pickle
import sys
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize, types
from numba.core.base import BaseContext
from numba.core.codegen import CPUCodegen, CPUCodeLibrary
from numba.core.runtime import nrtdynmod, rtsys

from pregel_jit.digest import UndigestibleError, compute_digest
from pregel_jit.directories import get_cache_directory

type Signature = tuple[types.Type, ...]

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class DiskCache(caching.NullCache):
    """The entries of one kernel, one for each signature and CPU."""

    def __init__(self, function: Callable[..., Any], options: dict[str, object]) -> None:
        self._function = function
        self._options = options

    @property
    def directory(self) -> Path:
        name = self._function.__name__.strip("<>")
        return get_cache_directory("kernels") / f"{name}-{self._digest}"

    def load_overload(
        self, sig: Signature, target_context: BaseContext
    ) -> compiler.CompileResult | None:
        """Return the cached code for `sig`, or None if its entry is missing, corrupt or stale."""
        if (payload := read_entry(self._get_path(sig, target_context.codegen()))) is None:
            return None
        # Cached code needs Numba's runtime, but not its compiler, which is slow to initialize.
        compile_runtime = nrtdynmod.compile_nrt_functions
        try:
            nrtdynmod.compile_nrt_functions = _load_runtime
            rtsys.initialize(target_context)
        finally:
            nrtdynmod.compile_nrt_functions = compile_runtime
        try:
            fields = _EntryUnpickler(io.BytesIO(payload)).load()
        except ImportError, AttributeError:  # a class in its signature has moved to another module
            return None
        return compiler.CompileResult._rebuild(target_context, *fields)

    def save_overload(self, sig: Signature, data: compiler.CompileResult) -> None:
        """Write the entry for `sig`, unless its code cannot be identified or relocated."""
        if self._digest is not None and not data.library.has_dynamic_globals:
            write_entry(self._get_path(sig, data.codegen), serialize.dumps(data._reduce()))

    @cached_property
    def _digest(self) -> str | None:
        function = self._function
        toolchain = sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK
        try:
            return compute_digest(function, function.__qualname__, self._options, toolchain)
        except UndigestibleError:
            return None

    def _get_path(self, signature: Signature, codegen: CPUCodegen) -> Path:
        # The name of a named tuple's type omits its fields.
        field_names = [
            argument.fields for argument in signature if isinstance(argument, types.BaseNamedTuple)
        ]
        return self.directory / compute_digest(str(signature), field_names, codegen.magic_tuple())


class _EntryUnpickler(pickle.Unpickler):
    """Loads an entry without importing the modules of its functions, which may be scripts.

    Numba imports them for their globals, which compiled code never reads.
    """

    def find_class(self, module: str, name: str) -> object:
        loaded = super().find_class(module, name)
        return (lambda _, *rest: loaded(__name__, *rest)) if name == "_rebuild_env" else loaded


def _load_runtime(context: BaseContext) -> CPUCodeLibrary:
    """Return Numba's reference-counting functions, which it otherwise compiles in each process."""
    digest = compute_digest(numba.__version__, context.codegen().magic_tuple())
    path = get_cache_directory("kernels") / f"runtime-{digest}"
    if payload := read_entry(path):
        return context.codegen().unserialize_library(pickle.loads(payload))
    module, library = nrtdynmod.create_nrt_module(context)
    library.enable_object_caching()
    library.add_ir_module(module)
    write_entry(path, pickle.dumps(library.serialize_using_object_code()))
    return library


def read_entry(path: Path) -> bytes | None:
    """Return what `write_entry` stored at `path`, or None if that is missing or corrupt."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    payload = entry[_CHECKSUM_BYTES:]
    return payload if entry[:_CHECKSUM_BYTES] == _compute_checksum(path, payload) else None


def write_entry(path: Path, payload: bytes) -> None:
    """Store `payload` at `path` atomically, readable by its owner only."""
    with contextlib.suppress(OSError):  # an unwritable cache only costs compile time
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete_on_close=False) as temporary:
            temporary.write(_compute_checksum(path, payload) + payload)
            temporary.close()
            Path(temporary.name).replace(path)


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """Cover the entry's name too, so that an entry in the wrong file is rejected."""
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + payload).digest()
