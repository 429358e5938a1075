"""Compiles kernels with Numba and caches them on disk. Shared by pregel and partitioners."""

from pregel_jit.compile_clock import compile_clock
from pregel_jit.intrinsics import prefetch
from pregel_jit.kernels import has_cached_kernels, inline, is_cached, kernel, no_alloc_kernel

__all__ = [
    "compile_clock",
    "has_cached_kernels",
    "inline",
    "is_cached",
    "kernel",
    "no_alloc_kernel",
    "prefetch",
]
