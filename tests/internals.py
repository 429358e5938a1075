"""Access to private state, for tests that inspect workers or inject faults."""

from pregel.graph import get_executor


def get_handle(graph):
    return get_executor(graph).graph


def get_pool(graph):
    return get_handle(graph).cluster.pool


def get_communicator(worker):
    return worker.context.communicator
