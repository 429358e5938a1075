"""A pytest plugin for NetworkX's suite that counts the passing tests that call each function.

Fixtures are built by NetworkX alone. Otherwise one call of a function that the backend lacks, such
as `union`, would mark a whole class as expected to fail, and none of it would be run.
"""

import collections
import functools
import json
import os
from pathlib import Path

import networkx as nx
import pytest

from pregel import networkx_backend as backend

# It expects NetworkX's own local optima for two seeds. They score 155.8 and 27.6 in the constant
# Potts model, and the backend's communities score 156.0 and 30.6.
_SEED_SPECIFIC_TEST = "test_expected_stable_across_code_changes_cpm"

_called_names = set()
_pass_counts = collections.Counter()


def pytest_configure():
    def record_calls(name, function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            _called_names.add(name)
            return function(*args, **kwargs)

        return wrapper

    for name in backend.__all__:
        setattr(backend, name, record_calls(name, getattr(backend, name)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    priority = nx.config.backend_priority
    with priority(algos=[], generators=[]):
        yield
    _called_names.clear()


def pytest_runtest_logreport(report):
    if report.when == "call" and report.passed and _called_names:
        _pass_counts.update([*_called_names, "total"])


def pytest_sessionfinish():
    Path(os.environ["PASS_COUNTS_PATH"]).write_text(json.dumps(_pass_counts))


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name == _SEED_SPECIFIC_TEST:
            item.add_marker(pytest.mark.xfail(reason="expects NetworkX's own local optimum"))
