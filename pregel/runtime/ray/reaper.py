"""A script that cleans up after the private Ray, even if its driver is killed.

Otherwise Ray's agents would keep running, and its logs and spilled objects would stay on disk. The
argument is Ray's temporary directory, and standard input lists process ids, one on each line.
"""

import contextlib
import shutil
import sys
import time

import psutil

_EXIT_TIMEOUT_SECONDS = 3


def reap_session(directory: str) -> None:
    """Read process ids up to an empty line or EOF, then kill them and delete `directory`."""
    processes = []
    while line := sys.stdin.readline().strip():
        with contextlib.suppress(psutil.Error):
            processes.append(psutil.Process(int(line)))  # which detects a reuse of the id
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.002)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    reap_session(sys.argv[1])
