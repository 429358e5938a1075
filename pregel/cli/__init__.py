"""The `pregel` command. It parses arguments, calls the public API and prints the results."""

import atexit
import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from cyclopts import App, CycloptsError, Group

from pregel.cli import algorithms, costs, generate, mapreduce, partitioning
from pregel.cli import analytics as analytics  # which adds to algorithms.COMMANDS
from pregel.errors import PregelError
from pregel.runtime.ray import session
from pregel.units import escape_control_characters

_GC_DELAY_SECONDS = 0.5


def _get_version() -> str:
    from importlib.metadata import version

    return version("ray-pregel")


app = App(
    name="pregel",
    help="Graph algorithms on Ray, with a cost model that forecasts time and memory.",
    version=_get_version,
    result_action="return_none",
)


def _add_command_group(title: str, *commands: App | Callable[..., None]) -> None:
    group = Group.create_ordered(title)
    for index, command in enumerate(commands):
        if isinstance(command, App):
            command.group, command.sort_key = group, index
            app.command(command)
        else:
            app.command(command, group=group, sort_key=index)


_add_command_group("Algorithms", *algorithms.COMMANDS)
_add_command_group(
    "Cost model and partitioning",
    costs.explain,
    partitioning.compare,
    costs.fit,
    costs.profile,
    partitioning.partition,
    partitioning.save,
)
_add_command_group(
    "Generators and MapReduce jobs",
    generate.app,
    mapreduce.similarity_join,
    mapreduce.join,
    mapreduce.matmul,
)


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        if job := bound.kwargs.get("job"):  # so that Ray starts while the engine is imported
            session.start_in_background(job.run.workers, job.run.address)
        if "graph" in bound.arguments:
            _import_engine()
        command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except CycloptsError as error:
        if isinstance(error.__cause__, PregelError):  # raised while building an options object
            return _report_failure(str(error.__cause__), 1)
        return _report_failure(f"{error} See --help.", 2)
    except PregelError as error:
        return _report_failure(str(error), 1)
    except MemoryError:
        return _report_failure("out of memory; add workers on more nodes, or free memory", 1)
    except KeyboardInterrupt:
        return _report_failure("interrupted", 130)
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        _discard_stdout()
    except OSError as error:  # such as standard output redirected to a full disk
        _discard_stdout()
        return _report_failure(str(error), 1)
    return 0


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    # SystemExit unwinds the stack, which deletes temporary output files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Imports allocate many long-lived objects. A short job finishes sooner if the garbage
    # collector does not scan them.
    gc.disable()
    gc_timer = threading.Timer(_GC_DELAY_SECONDS, gc.enable)
    gc_timer.daemon = True
    gc_timer.start()
    exit_status = run(sys.argv[1:])
    atexit.register(_exit_without_finalizing, exit_status)
    sys.exit(exit_status)


def _import_engine() -> None:
    from pregel_jit.generated_code import cache_generated_code

    with cache_generated_code():
        import pregel.loading  # noqa: F401


def _exit_without_finalizing(exit_status: int) -> None:
    """Run the other exit handlers and end the process. Freeing every module would take 25 ms."""
    atexit.unregister(_exit_without_finalizing)
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(exit_status)


def _discard_stdout() -> None:
    """Redirect standard output to the null device, so that the flush at exit does not fail."""
    with contextlib.suppress(OSError), Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), sys.stdout.fileno())


def _report_failure(message: str, exit_status: int) -> int:
    """Print `message` as one line on standard error, and return `exit_status`."""
    print(f"pregel: {escape_control_characters(' '.join(message.splitlines()))}", file=sys.stderr)
    return exit_status
