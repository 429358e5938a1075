"""LDBC Graphalytics graphs: an .e file of edges, with sibling .v and .properties files."""

import re
from dataclasses import replace

from pregel.io.files import File
from pregel.io.formats import detect_format
from pregel.io.options import ReadOptions
from pregel.io.source import Source
from pregel.io.text.layout import scan_text


def open_graphalytics(file: File, options: ReadOptions, memory_limit: int) -> Source:
    """Return the source of a Graphalytics edge file and its sibling files."""
    options = replace(options, src=options.src or 1, dst=options.dst or 2)
    edges, _ = scan_text([file], options, weighted=True)
    vertex_files = [detect_format(f, "text", options.encoding)[1] for f in find_sibling(file, ".v")]
    options = replace(options, delimiter=None, skip_lines=0)
    vertices, _ = scan_text(vertex_files, options, edges.columns)
    property_files = find_sibling(file, ".properties")
    properties = b"".join(other.read_all(memory_limit) for other in property_files)
    directed = not re.search(rb"(?m)^[^#\n]*\.directed\s*=\s*false", properties)
    paths = tuple(other.name for other in (file, *vertex_files, *property_files))
    description = "Graphalytics" + " with its .v file" * len(vertex_files)
    return Source(edges, description, vertices, directed, paths=paths if file.file_system else ())


def find_sibling(file: File, suffix: str) -> list[File]:
    """Return the file whose name differs from `file` only in `suffix`, as a list, or []."""
    stem, old_suffix, compression_suffix = file.path.rpartition(file.suffix or "\0")
    if file.file_system and old_suffix:
        for ending in (suffix + compression_suffix, suffix):
            if (info := file.file_system.get_file_info(stem + ending)).is_file:
                name = file.name.removesuffix(old_suffix + compression_suffix) + ending
                return [File(name, info.size, file.file_system, info.path)]
    return []
