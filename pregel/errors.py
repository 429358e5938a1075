"""The public exceptions. Each message is one line that names the cause and the remedy."""


class PregelError(Exception):
    """The base class of the library's exceptions."""


class InputError(PregelError, ValueError):
    """A file, table or argument is invalid."""


class OutputError(PregelError, OSError):
    """A result could not be written. Any existing output at its path is unchanged."""


class ProgramError(PregelError):
    """A user's vertex program or partitioner is invalid, or raised an exception."""


class ConvergenceError(PregelError):
    """A run reached its superstep limit before it converged."""


class MemoryLimitError(PregelError):
    """A job needs more memory than its limit."""


class CheckpointError(PregelError):
    """A checkpoint is corrupt, or belongs to another graph or program."""


class ClusterError(PregelError):
    """The Ray cluster is unreachable or cannot run the job."""


class WorkerLostError(ClusterError):
    """A worker or a node failed, or an object that it owned was lost."""
