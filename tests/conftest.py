import contextlib
import re
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from pool_reuse import open_reusable_pool

from pregel_jit.directories import get_cache_directory

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Hide the user's cost profiles and downloads, but share their compiled kernels."""
    kernels, cleanup = get_cache_directory("kernels").absolute(), contextlib.ExitStack()
    config.add_cleanup(cleanup.close)
    cache_directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pregel-tests-"))
    with contextlib.suppress(OSError):  # then this run compiles for itself
        kernels.mkdir(parents=True, exist_ok=True)
        Path(cache_directory, "kernels").symlink_to(kernels)
    patch = cleanup.enter_context(pytest.MonkeyPatch.context())
    patch.setenv("PREGEL_CACHE_DIR", cache_directory)
    # Otherwise each actor and subprocess compiles the checkout's 200 modules again.
    patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture(scope="session", autouse=True)
def reuse_pools():
    with mock.patch("pregel.driver.cluster.open_pool", open_reusable_pool):
        yield


@pytest.fixture(scope="session")
def shared():
    """The directory of public graphs and reference outputs that sits beside the checkout."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("../shared/data is absent")
    return directory


@pytest.fixture(params=[None, 2], ids=["in-process", "ray"])
def workers(request):
    """Runs a test in process, and on two actors of the private Ray that all tests share."""
    return request.param


def pytest_collection_modifyitems(items):
    """Mark as slow every test that runs on Ray or on the public graphs."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        options = [parameters, *(value for value in parameters.values() if isinstance(value, dict))]
        is_on_ray = any(each.get("workers") for each in options) or re.search(
            r"[\[-]ray[]-]", item.name
        )
        if is_on_ray or {"cluster", "shared"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
