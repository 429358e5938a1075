"""The names that a kernel template may use, which `KernelSet.specialize` fills in per program.

A template is a plain function that imports these placeholders. It is never called directly.
"""

from collections.abc import Callable
from typing import Any

type UserFunction = Callable[..., Any]
type Record = Any  # a vertex, a replica or `run`, with the fields that the program declares
type Message = Any

_PLACEHOLDER: Any = None

# The program's functions. See `Program`.
start: UserFunction = _PLACEHOLDER
send: UserFunction = _PLACEHOLDER
merge: UserFunction = _PLACEHOLDER
collect: UserFunction = _PLACEHOLDER
notice: UserFunction = _PLACEHOLDER
apply: UserFunction = _PLACEHOLDER
priority: UserFunction = _PLACEHOLDER
tell: UserFunction = _PLACEHOLDER
ask: UserFunction = _PLACEHOLDER
answer: UserFunction = _PLACEHOLDER
connects: UserFunction = _PLACEHOLDER

# Functions that are generated for the program's types.
load_message: Callable[[Any, Any], Message] = _PLACEHOLDER  # (messages, index)
store_message: Callable[[Any, Any, Message], None] = _PLACEHOLDER  # (messages, index, message)
load_edge: Callable[[Any, Any, Any], Any] = _PLACEHOLDER  # (edge columns, index, is_forward)
# Copies the replicated fields from the first record to the second. Returns whether any changed.
update_replica: Callable[[Record, Record], bool] = _PLACEHOLDER
replicas_differ: Callable[[Record, Record], bool] = _PLACEHOLDER

# Compile-time constants.
DEFAULT_MESSAGE: Message = _PLACEHOLDER
APPLIES_TO_ALL: bool = _PLACEHOLDER
HAS_DIRECT_MESSAGES: bool = _PLACEHOLDER  # whether the program has `tell` or `ask`
HAS_WIDE_MESSAGE: bool = _PLACEHOLDER  # whether it fills a cache line
HAS_PRIORITY: bool = _PLACEHOLDER
READS_FORWARD: bool = _PLACEHOLDER
READS_INACTIVE: bool = _PLACEHOLDER
