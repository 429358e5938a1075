"""Turns an exception inside a user's function into a ProgramError that points at its line."""

import contextlib
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from pregel.errors import PregelError, ProgramError
from pregel.program import Function
from pregel.runtime.thread_pool import CancelledError
from pregel_jit.function_copy import get_code_objects

VECTOR_ERROR_PREFIX = "invalid use of a vector: "  # marks the reason in Numba's typing errors
OUT_OF_BOUNDS_MESSAGE = "index is out of bounds"
LENGTH_MISMATCH_MESSAGE = "the lengths of an array and a vector differ"
_UNLOCATED_ERRORS = {  # compiled code reports no location for these
    OUT_OF_BOUNDS_MESSAGE: "an index that is out of bounds",
    LENGTH_MISMATCH_MESSAGE: "an array in place of a vector of another length",
}


@dataclass
class FailureSite:
    """Where a run was when a function raised. A ProgramError has it as `site`, if it is known."""

    superstep: int
    global_indices: list[int]  # of the function's vertex, or of the sender and the receiver

    def describe(self, ids: list[object]) -> str:
        """Return the text to append to the error, given the ids of `global_indices`."""
        forms = "", ", at the vertex {!r}", ", on the edge from {!r} to {!r}"
        return f" (in superstep {self.superstep:,}{forms[len(ids)].format(*ids)})"


@contextlib.contextmanager
def translate_user_errors(
    functions: Iterable[Function], is_from_program: Callable[[Exception], object] = lambda _: False
) -> Iterator[None]:
    """Raise ProgramError, with the user's frames as a note, for an exception in `functions`.

    `is_from_program` recognizes those that Numba's own code raised for them, with no such frame.
    """
    try:
        yield
    except PregelError, CancelledError:
        raise
    except Exception as error:
        files = {code.co_filename for function in functions for code in get_code_objects(function)}
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if frame.filename in files]
        if user_frames:
            frame = user_frames[-1]
            translated = ProgramError(
                f"{frame.filename}:{frame.lineno}: {frame.name} raised "
                f"{type(error).__name__}: {error}"
            )
            user_traceback = traceback.format_list(frames[frames.index(user_frames[0]) :])
            translated.add_note("".join(user_traceback).rstrip())
            raise translated from error
        if mistake := _UNLOCATED_ERRORS.get(str(error)):
            raise ProgramError(
                f"a function of the program used {mistake}; debug=True shows the line"
            ) from error
        if is_from_program(error):
            raise ProgramError(
                f"a function of the program raised {type(error).__name__}: {error}; debug=True "
                "shows the line"
            ) from error
        raise
