from operator import attrgetter

import pytest


@pytest.fixture
def get_metrics():
    return attrgetter("replication_rate", "reducer_size", "reducers", "communication_cost")
