"""The evidence in column names: standard endpoint names, and names that form a pair."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

_SOURCE_WORDS = "source|src|from|start|origin|sender|follower|citing"
_TARGET_WORDS = (
    "destination|dest|dst|target|tgt|trg|to|end|receiver|recipient|followee|followed|cited"
)
_ENDPOINT_WORD = re.compile(f"({_SOURCE_WORDS})|({_TARGET_WORDS})")
_STANDARD_NAME = re.compile(
    f"(?:{_ENDPOINT_WORD.pattern})(nodes?|vertex|user)?(ids?|name|idx|index)?"
)
_WEAK_WORDS = {"start", "end", "origin"}  # equally common for times and labels
_WORD = re.compile(r"[A-Z]++(?![a-z])|[A-Z]?[^\W\dA-Z_]+|[A-Z]|\d+")
_MARKER_PAIRS = [
    *map(tuple, ["12", "01", "ab", "lr", "uv", "ij", "xy"]),
    ("left", "right"), ("head", "tail"), ("subject", "object"),
]  # fmt: skip
# The third member of a series, as in v1, v2, v3, shows that the first two are not a pair.
_MARKERS = {marker for pair in _MARKER_PAIRS for marker in pair} | set("3cz")
_VERTEX_ID_NAMES = ("id", "vertex", "vertexid", "node", "nodeid", "vid", "nid", "name", "label")
# Neo4j's and Neptune's bulk loaders append a role or a type to a name.
_ROLE_ANNOTATION = re.compile(r".*:((?:START_|END_)?ID)(?:\((.*)\))?(?:\{.*\})?")
_TYPE_ANNOTATION = re.compile(r"(?i)(?<=.):(int|long|short|byte|float|double|bool(ean)?|string)$")


class NamePair(NamedTuple):
    """Two column indices. A strong pair's names say that they are endpoints, as from and to do."""

    src: int
    dst: int
    is_strong: bool


def strip_annotation(name: str) -> str:
    """Return "weight" for "weight:float", and "START_ID" for "person:START_ID(Person)"."""
    return (
        match[1] if (match := _ROLE_ANNOTATION.fullmatch(name)) else _TYPE_ANNOTATION.sub("", name)
    )


def get_id_space(name: str) -> str | None:
    """Return the id space that a Neo4j column name declares, "" for the global one, or None."""
    return match[2] or "" if (match := _ROLE_ANNOTATION.fullmatch(name)) else None


def normalize_name(name: str) -> str:
    """Return `name` without case, spaces, punctuation or annotation."""
    return re.sub(r"[\W_]", "", strip_annotation(name).casefold())


def split_words(name: str) -> list[str]:
    """Return the lower-case words of `name`, which are delimited by punctuation, case or digits."""
    return [word.casefold() for word in _WORD.findall(name[:100])]


def is_id_name(name: str) -> bool:
    """Return whether `name` ends like "user_id", "userId" or "id2"."""
    return bool(re.search(r"\bid( \d)?$", " ".join(split_words(name))))


def is_direction_name(name: str) -> bool:
    """Return whether a column `name`, such as Gephi's Type, may declare each edge's direction."""
    return split_words(name)[-1:] in (["type"], ["direction"])


def find_column(names: Sequence[str], name: str) -> list[int]:
    """Return the indices of `name` in `names`: exact matches, or else case-insensitive ones."""
    indices = [index for index, other in enumerate(names) if other == name]
    key = name.strip().casefold()
    return indices or [
        i for i, n in enumerate(names) if strip_annotation(n.strip()).casefold() == key
    ]


def find_flattened_fields(names: Sequence[str], name: str) -> list[int]:
    """Return the indices of the columns "`name`.field", as which CSV output stores a struct."""
    indices = [index for index, other in enumerate(names) if other.startswith(f"{name}.")]
    return indices if len(indices) > 1 and name not in names else []


def find_vertex_id(names: Sequence[str]) -> int | None:
    """Return the index of the most standard name for a vertex id."""
    keys = [normalize_name(name) for name in names]
    return next((keys.index(key) for key in _VERTEX_ID_NAMES if key in keys), None)


def find_standard_endpoints(names: dict[int, str]) -> tuple[list[int], list[int]]:
    """Return the indices of the best standard names for `src`, and of those for `dst`."""
    ranks: tuple[dict[int, tuple[bool, ...]], ...] = ({}, {})
    for index, name in names.items():
        if match := _STANDARD_NAME.fullmatch(normalize_name(name)):
            is_weak = (match[1] or match[2]) in _WEAK_WORDS
            rank = get_id_space(name) is None, is_weak, match[0] not in ("src", "dst")
            ranks[match[1] is None][index] = rank
    best_ranks = [min(side.values(), default=None) for side in ranks]
    src, dst = ([i for i in side if side[i] == best] for side, best in zip(ranks, best_ranks))  # noqa: B905
    return src, dst


def find_name_pairs(names: dict[int, str]) -> list[NamePair]:
    """Return the pairs of names that differ in one marker: id_l and id_r, or srcip and dstip."""
    groups: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    leading_words = {}
    for index, name in names.items():
        words = split_words(name) or [""]
        leading_words[words[0] if words[0] not in leading_words else str(index)] = index
        if (prefix := _ENDPOINT_WORD.match(words[0])) and prefix[0] != words[0]:
            words[:1] = prefix[0], words[0][prefix.end() :]
        for position, word in enumerate(words):
            groups[(*words[:position], *words[position + 1 :])][word] = index
    pairs = []
    for stem, group in groups.items():
        pairs += _find_directed_pair(group, is_exact=True)
        for first, second in _MARKER_PAIRS:
            if group.keys() & _MARKERS == {first, second} and (stem or first not in "01a"):
                pairs.append(NamePair(group[first], group[second], False))
    # Without a common stem, source_gene and target_protein are weaker evidence.
    return sorted(set(pairs)) or _find_directed_pair(leading_words, is_exact=False)


def _find_directed_pair(indices: dict[str, int], is_exact: bool) -> list[NamePair]:
    matches = list(filter(None, map(_ENDPOINT_WORD.fullmatch, indices)))
    sources, targets = ([match[side] for match in matches if match[side]] for side in (1, 2))
    return [
        NamePair(indices[src], indices[dst], is_exact and not {src, dst} <= _WEAK_WORDS)
        for src in sources
        for dst in targets
    ]


def get_common_fields(src_names: list[str], dst_names: list[str]) -> list[str]:
    """Return the field names of a composite id: "zip" for the columns "zip_l" and "zip_r"."""
    pairs = zip(src_names, dst_names, strict=False)
    names = [
        a if a == b else "_".join(word for word in split_words(a) if word in split_words(b))
        for a, b in pairs
    ]
    return names if all(names) and len(set(names)) == len(src_names) else src_names
