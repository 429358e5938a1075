"""Opens the formats that are parsed in memory on the driver: GraphML, GEXF, GML and Pajek."""

from pregel.errors import InputError
from pregel.io.files import File
from pregel.io.options import ReadOptions, format_option
from pregel.io.readers.gml import parse_gml
from pregel.io.readers.pajek import parse_pajek
from pregel.io.readers.property_graph import FormatError
from pregel.io.readers.xml_formats import parse_gexf, parse_graphml
from pregel.io.source import Source

TITLES = {"graphml": "GraphML", "gexf": "GEXF", "gml": "GML", "pajek": "Pajek"}
_BYTES_PER_TOKEN = 200  # of Python objects


def open_document(format: str, file: File, options: ReadOptions, memory_limit: int) -> Source:
    """Parse a whole GML, Pajek, GraphML or GEXF file on the driver, and return its graph."""
    content = file.read_all(memory_limit, _BYTES_PER_TOKEN)
    try:
        if format == "gml":
            graph = parse_gml(content.decode())
        elif format == "pajek":
            graph = parse_pajek(content.decode(), memory_limit)
        else:
            # Transcoded text is no longer in the encoding that it declares.
            encoding = "utf-8" if file.bom_size or file.encoding != "utf-8" else None
            graph = (parse_graphml if format == "graphml" else parse_gexf)(content, encoding)
    except UnicodeError:
        raise InputError(f"{file.name} is not UTF-8; set {format_option('encoding')}") from None
    except FormatError as error:
        raise InputError(f"cannot read {file.name} as {TITLES[format]}: {error}") from None
    return graph.to_source(file.name, TITLES[format], options, memory_limit)
