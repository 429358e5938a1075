"""The decorators for compiled code."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numba

from pregel_jit.disk_cache import DiskCache


def kernel[F: Callable[..., Any]](function: F, **options: object) -> F:
    """Compile `function` on its first call. It releases the GIL and is cached across processes."""
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(function, **options)
    dispatcher._cache = DiskCache(function, options)
    # The hook searches all installed packages for extensions. The compiler does that too, and a
    # cached kernel needs none.
    dispatcher._compilation_chain_init_hook = lambda: None
    return dispatcher


def no_alloc_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for a function that allocates nothing. It skips reference counting."""
    return kernel(function, _nrt=False)


def inline[F: Callable[..., Any]](function: F, **options: object) -> F:
    """Compile `function` into the kernels that call it. Python cannot call the result."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, forceinline=True, error_model="numpy", **options)


def is_cached(function: object) -> bool:
    """Return whether `function` is a kernel that the disk cache holds, for any signature."""
    cache = getattr(function, "_cache", None)
    return isinstance(cache, DiskCache) and cache.directory.is_dir()


def has_cached_kernels(module: ModuleType) -> bool:
    """Return whether the disk cache holds the current version of any kernel of `module`."""
    return any(map(is_cached, vars(module).values()))
