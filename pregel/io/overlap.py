"""Detects an output path that would replace an input, or be read as input by a later load."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pregel.io.part_directory import PART_PREFIX, PART_SUFFIX
from pregel.io.paths import AnyPath, get_absolute_path, get_display_path, is_local

_WILDCARD = re.compile(r"[*?]|\[.*\]")


def overlaps_input(output_path: AnyPath, input_path: str, *, is_directory: bool) -> bool:
    """Return whether `output_path` is, contains or lies inside `input_path`, or matches its glob.

    Symbolic and hard links are followed. `is_directory` means that the output is a directory of
    Parquet parts, which a glob can match without matching the directory itself.
    """
    output, source = _get_canonical_path(output_path), _get_canonical_path(input_path)
    with contextlib.suppress(OSError):  # hard links, and case-insensitive file systems
        if Path(output).samefile(source):
            return True
    if output.is_relative_to(source) or source.is_relative_to(output):
        return True
    if not _WILDCARD.search(str(source)):
        return False
    if not is_local(input_path):
        return _matches_output(source, output, is_directory)
    pattern = Path(get_absolute_path(input_path))
    if pattern.exists():  # a file whose name contains a wildcard character is read literally
        return False
    unresolved = Path(get_absolute_path(output_path))
    # If the output is a link, the glob can reach the result through the link or its target.
    outputs = {output, PurePosixPath(unresolved.parent.resolve(), unresolved.name)}
    return any(
        _matches_output(resolved_pattern, candidate, is_directory)
        for candidate in outputs
        for resolved_pattern in _resolve_pattern(pattern, candidate)
    )


def _get_canonical_path(path: AnyPath) -> PurePosixPath:
    """Return a local path with its links resolved, or a URI without credentials or aliases."""
    if is_local(path):
        return PurePosixPath(os.path.realpath(get_absolute_path(path)))
    uri = re.sub(r"(?i)^s3[an]?:", "s3:", get_display_path(path))
    return PurePosixPath(re.sub(r"(?i)^gc?s:", "gs:", uri))


def _resolve_pattern(pattern: Path, output: PurePosixPath) -> Iterator[PurePosixPath]:
    """Yield `pattern` with each prefix that expands to an ancestor of `output` resolved.

    A glob follows links to directories at any level, so comparing the paths as text would miss
    an output that it reaches under another name.
    """
    for prefix in (pattern, *pattern.parents):
        # "**" can go on matching below a directory that it has already matched.
        remainder = pattern.relative_to(prefix.parent if prefix.name == "**" else prefix)
        for directory in glob.iglob(f"{prefix}/", recursive=True):  # noqa: PTH207
            if output.is_relative_to(real_directory := os.path.realpath(directory)):
                yield PurePosixPath(glob.escape(real_directory), remainder)


def _matches_output(pattern: PurePosixPath, output: PurePosixPath, is_directory: bool) -> bool:
    """Return whether `pattern` matches `output`, a directory above it or a part inside it."""
    if any(path.full_match(pattern) for path in (output, *output.parents)):
        return True
    if not is_directory or not (output / "part").full_match(pattern.with_name("*")):
        return False
    # Part names have a random infix, so only a literal prefix or suffix can rule out a match.
    literals = _WILDCARD.split(pattern.name)
    prefix, suffix = literals[0], literals[-1]
    return (prefix.startswith(PART_PREFIX) or PART_PREFIX.startswith(prefix)) and (
        suffix.endswith(PART_SUFFIX) or PART_SUFFIX.endswith(suffix)
    )
