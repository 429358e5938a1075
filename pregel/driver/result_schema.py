"""The roles of a result's columns."""

from dataclasses import dataclass

from pregel.errors import InputError
from pregel.layout.id_codec import IdCodec, get_side_column_name


@dataclass(frozen=True, kw_only=True)
class ResultSchema:
    """The column names and id types of a result, which the driver knows without its rows."""

    has_ids: bool  # whether each row is a vertex, with its id first
    value_names: tuple[str, ...]
    vertex_names: frozenset[str] = frozenset()  # the value columns that hold ids
    codec: IdCodec  # if it is bipartite, a side column follows each column of ids
    input_paths: tuple[str, ...] = ()  # which `write` must not replace
    ranking_name: str | None = None  # by which `top` sorts; by default, the first value column

    def __post_init__(self) -> None:
        check_distinct_names(self.key_names + self.expand(*self.value_names), "result")

    @property
    def key_names(self) -> list[str]:
        return ["id", *["side"] * self.codec.is_bipartite] if self.has_ids else []

    def expand(self, *names: str) -> list[str]:
        """Return the value columns `names`, each followed by its side column if it has one."""
        columns = []
        for name in names:
            has_side = self.codec.is_bipartite and name in self.vertex_names
            columns += [name, get_side_column_name(name)] if has_side else [name]
        return columns

    def get_codec(self, name: str) -> IdCodec | None:
        """Return the codec of the value column `name`, or None unless it holds ids."""
        self.check_value_name(name)
        return self.codec if name in self.vertex_names else None

    def check_value_name(self, name: str) -> None:
        """Raise InputError unless `name` is one of the value columns."""
        if name not in self.value_names:
            raise InputError(
                f"the result has no column {name!r}; it has {', '.join(self.value_names)}"
            )


def check_distinct_names(names: list[str], owner: str) -> None:
    """Raise InputError if `owner`, a "result" or a "graph", would have a column name twice."""
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"the {owner} would have two columns named {duplicates[0]!r}; rename one first, "
            f"as in result.select(other_name={duplicates[0]!r})"
        )
