"""Passes the actors of a closed graph on to the next graph, which saves about a second a test.

The tests that have a `cluster` parameter or start a subprocess always get new actors.
"""

import contextlib

from pregel.errors import ClusterError
from pregel.runtime.pool import open_pool
from pregel.runtime.ray import session
from pregel.worker.worker import Worker

_MAX_IDLE_POOL_COUNT = 3

_idle_pools = []  # pairs of (workers, threads) and a pool, oldest first


class _BorrowedPool:
    """A pool whose `close` leaves the actors running, unless a test may have patched them."""

    def __init__(self, key, pool):
        self._key, self._pool, self._is_reusable = key, pool, True

    def __getattr__(self, name):
        return getattr(self._pool, name)

    def call(self, function, *arguments, each=None):
        self._is_reusable &= function is Worker.execute
        return self._pool.call(function, *arguments, each=each)

    def close(self):
        if self._is_reusable:
            _idle_pools.append((self._key, self._pool))
        else:
            self._pool.close()


def open_reusable_pool(factory, *, workers, threads, address, **options):
    """Like `open_pool`, but on the private Ray it resets and returns an idle pool of that size."""
    key, options = (workers, threads), options | {"workers": workers, "threads": threads}
    if address or not workers:
        return open_pool(factory, address=address, **options)
    for entry in [entry for entry in _idle_pools if entry[0] == key and session.is_private()]:
        _idle_pools.remove(entry)
        with contextlib.suppress(ClusterError):  # its workers or its session are gone
            entry[1].call(lambda worker: worker.__init__(worker.context))
            return _BorrowedPool(*entry)
    while len(_idle_pools) >= _MAX_IDLE_POOL_COUNT:
        _idle_pools.pop(0)[1].close()
    return _BorrowedPool(key, open_pool(factory, address=None, **options))
