import threading

import pytest

from pregel.runtime.thread_pool import CancelledError, ThreadPool


def test_map_raises_the_error_of_the_lowest_index_even_if_it_comes_last():
    pool, has_second_failed = ThreadPool(2), threading.Event()

    def fail(index):
        if index == 0:
            has_second_failed.wait()
            pool.check_cancelled()
        has_second_failed.set()
        raise ValueError(index)

    with pytest.raises(ValueError, match="0"):
        pool.map(fail, range(4))
    with pytest.raises(CancelledError):
        pool.check_cancelled()
