"""Selects the id, weight and value columns of a text file or a table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pregel.errors import InputError
from pregel.io import column_names
from pregel.io.column_names import find_column, find_flattened_fields, normalize_name
from pregel.io.endpoints import ColumnSample, Reading, infer_endpoints, is_matrix
from pregel.io.options import ReadOptions, format_option, to_column_list
from pregel.io.paths import quote_text
from pregel.io.text.values import INTEGER_ID

# The key of a column that declares each edge "directed", "undirected" or "mutual", as Gephi's does.
DIRECTION = "(direction)"
_DIRECTIONS = {"directed", "undirected", "mutual"}
_INDEX_NAME = re.compile(r"|unnamed0|indexlevel0|index|idx|row|rowid|rownumber|edge|edgeid")


@dataclass(frozen=True)
class Columns:
    """Maps the key of each batch column to its index in the input, and to its name there.

    The ids are "src" and "dst", or "id". For a composite id, `id_fields` has the field names,
    and `ids` has either one struct column or the keys "src.0", "src.1" and so on.
    """

    ids: dict[str, int] = field(default_factory=dict)
    values: dict[str, int] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    id_fields: dict[str, list[str]] = field(default_factory=dict)
    directed: bool = True  # false if the DIRECTION column of the first rows says so
    id_spaces: tuple[str, ...] = ()  # of src and dst, if the header declares that they differ
    # If the ids are integers, a regex for their other spellings in text: 7.0 for 7, or 7 for 7.0.
    misspelled_id_pattern: str = ""

    @property
    def has_float_ids(self) -> bool:
        """Whether the ids are text that spells integers as floats, such as 7.0."""
        return self.misspelled_id_pattern == INTEGER_ID

    @property
    def indices(self) -> dict[str, int]:
        return self.ids | self.values

    def get_label(self, key: str) -> str:
        """Return the column's description in error messages."""
        name = self.names[key]
        return name if re.fullmatch(r"column \d+", name) else f"column {quote_text(name)}"

    def check_compatible(self, name: str, expected: Columns, expected_name: str) -> None:
        """Raise `InputError` unless two files of one input have the same columns."""
        is_same = (self.names.keys(), self.id_spaces) == (expected.names.keys(), expected.id_spaces)
        if not is_same or any(expected.id_fields.get(k) != v for k, v in self.id_fields.items()):
            raise InputError(f"{name} has {self}, but {expected_name} has {expected}")

    def __str__(self) -> str:
        return ", ".join(f"{key.strip('()')} = {self.get_label(key)}" for key in self.names)


@dataclass(frozen=True)
class Schema:
    """The columns of the input `name`. A column without a name has an empty string.

    `read_sample` returns the first rows as text, and is called only if the names are not enough.
    The last `partition_count` columns are Hive partition columns.
    """

    name: str
    names: Sequence[str]
    read_sample: Callable[[], Sequence[Sequence[str]]] = list
    partition_count: int = 0

    @cached_property
    def _rows(self) -> Sequence[Sequence[str]]:
        return self.read_sample()

    def select_edge_columns(self, options: ReadOptions, weight_index: int | None = None) -> Columns:
        """Return the edge columns. `weight_index` is the weight that the format declares."""
        if len(self.names) < 2:
            raise InputError(f"{self.name} has {self._describe()}, but an edge needs two")
        values = {}
        if options.weight is not None:
            values["weight"] = self._find("weight", options.weight)
        elif not options.unweighted and (weight_index or find_column(self.names, "weight")):
            values["weight"] = weight_index or self._find("weight", "weight")
        self._add_values("edge_values", options.edge_values or (), values, ("src", "dst"))
        src, dst = self._select_endpoints(options, set(values.values()))
        if src == dst:
            raise InputError(f"src and dst are the same column of {self.name}")
        directions: set[str] = set()
        indices = [i for i, name in enumerate(self.names) if column_names.is_direction_name(name)]
        for index in find_column(self.names, DIRECTION) or indices:
            cells = {row[index].lower() for row in self._rows} - {""}
            if "undirected" in cells or cells - {"mutual"} == {"directed"}:
                values[DIRECTION], directions = index, cells
        if options.directed is None and (unknown := directions - _DIRECTIONS):
            raise InputError(
                f"{self.name} has undirected edges and edges of type {quote_text(min(unknown))}; "
                f"correct them, or set {format_option('directed')}"
            )
        spaces = tuple(column_names.get_id_space(self.names[side[0]]) or "" for side in (src, dst))
        declarations = directions != {"undirected"}, spaces if spaces[0] != spaces[1] else ()
        return self._build_columns({"src": src, "dst": dst}, values, *declarations)

    def select_vertex_columns(
        self, options: ReadOptions, is_numeric: Callable[[int], bool], edges: Columns
    ) -> Columns:
        """Return the vertex columns of the graph whose edge columns are `edges`."""
        if not self.names:
            raise InputError(f"{self.name} has no columns")
        ids = self._find_all("vertex_id", options.vertex_id) or find_flattened_fields(
            self.names, "id"
        )
        id_fields = column_names.get_common_fields(
            *(edges.id_fields.get(k, []) for k in ("src", "dst"))
        )
        if not ids and id_fields and all(find_column(self.names, name) for name in id_fields):
            ids = self._find_all("vertex_id", id_fields)
        if not ids:
            first, index = self._get_candidates(set())[0], column_names.find_vertex_id(self.names)
            # In "user_id, name", the name is an attribute.
            is_label = index is not None and normalize_name(self.names[index]) in ("name", "label")
            has_key = is_label and normalize_name(self.names[first]).endswith("id")
            ids = [first if index is None or has_key else index]
        requested = options.vertex_values
        is_all = "*" in (requested or ())[:1]
        values = {
            column_names.strip_annotation(name): index
            for index, name in enumerate(self.names)
            if name not in ("", "id") and index not in ids
            if is_all or ((requested is None or name == "side") and is_numeric(index))
        }
        self._add_values("vertex_values", (requested or ())[is_all:], values, ("id",))
        return self._build_columns({"id": ids}, values)

    def _add_values(
        self, option: str, columns: Sequence[Any], values: dict[str, int], id_keys: Sequence[str]
    ) -> None:
        """Add the requested `columns` to `values`."""
        for column in columns:
            index = self._find(option, column)
            is_name = isinstance(column, str) and find_column(self.names, column)
            key = column if is_name else self.names[index] or f"column_{index + 1}"
            if key in id_keys or values.setdefault(key, index) != index:
                raise InputError(f"{self.name}: {option} cannot have a column {quote_text(key)}")

    def _select_endpoints(self, options: ReadOptions, used: set[int]) -> list[list[int]]:
        endpoints = [
            self._find_all(key, value) or find_flattened_fields(self.names, key)
            for key, value in (("src", options.src), ("dst", options.dst))
        ]
        if all(endpoints):
            return endpoints
        candidates = self._get_candidates(used | {*endpoints[0], *endpoints[1]})
        standard = column_names.find_standard_endpoints({i: self.names[i] for i in candidates})
        if any(endpoints):
            side = 1 if endpoints[0] else 0
            leading = [i for i in self._get_candidates(used)[:2] if i not in endpoints[1 - side]]
            endpoints[side] = standard[side] or (leading if len(leading) == 1 else candidates)
            if len(endpoints[side]) != 1:
                raise self._make_ambiguity_error([])
            return endpoints
        readings = [(src, dst) for src in standard[0][:2] for dst in standard[1][:2]]
        if not readings or normalize_name(self.names[readings[0][1]]) == "end":
            readings = self._infer_readings(candidates, standard)
        if len(readings) != 1:
            raise self._make_ambiguity_error(readings)
        return [[index] for index in readings[0]]

    def _infer_readings(self, indices: list[int], standard: Sequence[list[int]]) -> list[Reading]:
        if is_matrix(self.names, self._rows, indices):
            raise InputError(
                f"{self.name} looks like an adjacency matrix ({self._describe_rows()}); load it "
                "with NumPy and pass scipy.sparse.coo_array(matrix), or if each row is an edge, "
                f"set {format_option('src', 1)} and {format_option('dst', 2)}"
            )
        columns = [ColumnSample.from_rows(i, self.names[i], self._rows) for i in indices]
        # A partition column is listed last, whatever its position was in the partitioned table.
        partition_start = len(self.names) - self.partition_count
        has_partition = any(c.may_hold_ids and c.index >= partition_start for c in columns)
        readings = infer_endpoints(columns, needs_evidence=has_partition)
        if len(readings) == 1 and bool(standard[0]) != bool(standard[1]):  # only one is named
            side = 0 if standard[0] else 1
            if len(columns) == 2 or sum(column.may_hold_ids for column in columns) == 2:
                is_reversed = readings[0][1 - side] in standard[side]
                return [readings[0][::-1]] if is_reversed else readings
            if not column_names.find_name_pairs({i: self.names[i] for i in readings[0]}):
                return []
        return readings

    def _get_candidates(self, used: set[int]) -> list[int]:
        """Return the columns that are not `used`, except a data frame's saved index."""
        indices = [index for index in range(len(self.names)) if index not in used]
        if not any(self.names[: len(self.names) - self.partition_count]):
            return indices
        return [
            i for i in indices if not _INDEX_NAME.fullmatch(normalize_name(self.names[i]))
        ] or indices

    def _find_all(self, option: str, value: Any) -> list[int]:
        if isinstance(value, str) and not find_column(self.names, value):
            if indices := find_flattened_fields(self.names, value):
                return indices
            value = value.split(",")
        return [self._find(option, column) for column in to_column_list(value)]

    def _find(self, option: str, column: str | int) -> int:
        indices = find_column(self.names, column) if isinstance(column, str) else []
        if len(indices) > 1:
            raise InputError(
                f"{self.name} has {len(indices)} columns named {quote_text(column)}; "
                f"set {format_option(option)} to a position"
            )
        if indices:
            return indices[0]
        if re.fullmatch(r"[0-9]{1,9}", str(column)) and 1 <= int(column) <= len(self.names):
            return int(column) - 1
        label = f"{column}, counting from 1," if isinstance(column, int) else quote_text(column)
        raise InputError(
            f"{self.name} has no column {label} for {option}; it has {self._describe()}"
        )

    def _build_columns(
        self, ids: dict[str, list[int]], values: dict[str, int], *declarations: Any
    ) -> Columns:
        indices: dict[str, int] = {}
        id_fields: dict[str, list[str]] = {}
        for key, parts in ids.items():
            if len(parts) == 1:
                indices[key] = parts[0]
                continue
            fields = [self.names[part] or f"column_{part + 1}" for part in parts]
            if len({name.partition(".")[:2] for name in fields}) == 1 and "." in fields[0]:
                fields = [name.partition(".")[2] for name in fields]
                if sorted(fields) == sorted(src_fields := id_fields.get("src", [])):
                    parts, fields = [parts[fields.index(name)] for name in src_fields], src_fields
            id_fields[key] = fields
            indices |= {f"{key}.{position}": part for position, part in enumerate(parts)}
        names = {key: self.names[i] or f"column {i + 1}" for key, i in (indices | values).items()}
        return Columns(indices, values, names, id_fields, *declarations)

    def _make_ambiguity_error(self, readings: list[Reading]) -> InputError:
        def format_reading(*sides: Sequence[int]) -> str:
            src, dst = (",".join(str(self._get_selector(i)) for i in side) for side in sides)
            src, dst = (int(text) if text.isdecimal() else text for text in (src, dst))  # type: ignore[assignment]
            return f"{format_option('src', src)} and {format_option('dst', dst)}"

        remedies = [format_reading([src], [dst]) for src, dst in readings[:4] or [(0, 1)]]
        is_disjoint = len({index for reading in readings for index in reading}) == 2 * len(readings)
        if is_disjoint and 1 < len(readings) < 5 and any(self.names):
            remedies.append(f"for a composite id {format_reading(*zip(*readings, strict=True))}")
        return InputError(
            f"cannot tell which columns of {self.name} hold the edges: it has {self._describe()}, "
            f"and {self._describe_rows()}; set {'for example ' * (not readings)}"
            + ", or ".join(remedies)
        )

    def _get_selector(self, index: int) -> str | int:
        name = self.names[index]
        return name if name.isidentifier() and self.names.count(name) == 1 else index + 1

    def _describe_rows(self) -> str:
        return "its first rows are " + ", ".join(quote_text(",".join(r)) for r in self._rows[:3])

    def _describe(self) -> str:
        count = f"{len(self.names)} column{'s' * (len(self.names) != 1)}"
        names = ", ".join([*map(quote_text, self.names[:12]), *["..."] * (len(self.names) > 12)])
        return f"{count} ({names})" if any(self.names) else f"{count} and no header"
