"""The properties of a vertex program that its cost depends on, apart from its code."""

from typing import Literal

import msgspec

from costmodel.thresholds import WIDE_MESSAGE_BYTES

type ProgramKind = Literal["dense", "frontier", "monotone", "contracting", "collecting"]


class ProgramTraits(msgspec.Struct, frozen=True, kw_only=True):
    """Run reports store these fields, under the keys that `name` gives."""

    kind: ProgramKind
    forward: bool  # whether messages traverse edges from source to destination
    backward: bool
    reads_inactive: bool  # whether `send` can read an inactive vertex
    can_pull: bool = msgspec.field(name="pulls")
    update_bytes: int = msgspec.field(name="shipped_bytes")  # of the state sent to one mirror
    message_bytes: int
    replica_bytes: int  # of the buffers that a run allocates for each replica
    master_bytes: int  # of a vertex's whole state
    index_entries_per_edge: int = msgspec.field(name="arcs")  # over all CSR indexes

    @property
    def has_wide_message(self) -> bool:
        """Whether a message fills a cache line, so that its bytes dominate its cost."""
        return self.message_bytes >= WIDE_MESSAGE_BYTES
