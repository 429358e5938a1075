"""A test with a `cluster` parameter runs in the cluster's driver process. See nodes.py."""

import inspect

import pytest
from cluster.nodes import DriverProcess


@pytest.fixture(scope="package")
def cluster():
    """A list that holds the driver process once it has started. Tests get a `nodes.Cluster`."""
    drivers = []
    yield drivers
    for driver in drivers:
        driver.close()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    names = inspect.signature(pyfuncitem.obj).parameters
    if "cluster" not in names:
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in names}
    drivers = arguments.pop("cluster")
    if not drivers:
        drivers.append(DriverProcess())
    try:
        if failure := drivers[0].run_test(pyfuncitem.obj, arguments):
            pytest.fail(failure, pytrace=False)
    except BaseException:
        drivers.pop().close()  # the next test must not inherit this one's state
        raise
    return True
