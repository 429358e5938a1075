"""Public graphs by name, such as "snap:CollegeMsg", downloaded once into the user's cache."""

import gzip
import os
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

from pregel.errors import InputError
from pregel.io.paths import format_error, quote_text
from pregel_jit.directories import get_cache_directory

PREFIX = "snap:"
_BASE_URL = "https://snap.stanford.edu/data"
_TIMEOUT_SECONDS = 20
_HIGGS = "De Domenico, Lima, Mougel and Musolesi, Scientific Reports 3:2980, 2013"
_EGO = "McAuley and Leskovec, NIPS 2012"
_ENRON = "Leskovec, Lang, Dasgupta and Mahoney, Internet Mathematics 6(1), 2009"


class PublicGraph(NamedTuple):
    file_name: str
    citation: str
    directed: bool = True
    has_duplicates: bool = False  # the file repeats edges that the published counts include once


# No checksums are recorded, because none could be verified against the publisher's files.
GRAPHS = {
    "CollegeMsg": PublicGraph(
        "CollegeMsg.txt.gz", "Panzarasa, Opsahl and Carley, JASIST 60(5), 2009"
    ),
    **{
        f"higgs-{layer}": PublicGraph(f"higgs-{layer}_network.edgelist.gz", _HIGGS)
        for layer in ("social", "retweet", "reply", "mention")
    },
    "ego-Twitter": PublicGraph("twitter_combined.txt.gz", _EGO, has_duplicates=True),
    "ego-Facebook": PublicGraph("facebook_combined.txt.gz", _EGO, directed=False),
    "wiki-Vote": PublicGraph("wiki-Vote.txt.gz", "Leskovec, Huttenlocher and Kleinberg, CHI 2010"),
    "email-Enron": PublicGraph("email-Enron.txt.gz", _ENRON),
}


def fetch_graph(name: str) -> tuple[Path, PublicGraph]:
    """Return the cached file of the graph `name` and its metadata, downloading it if necessary."""
    key = name.removeprefix(PREFIX).casefold().removesuffix("_network")
    graph = next((graph for other, graph in GRAPHS.items() if other.casefold() == key), None)
    if graph is None:
        names = ", ".join(PREFIX + other for other in GRAPHS)
        raise InputError(f"there is no graph named {quote_text(name)}; there are {names}")
    path = get_cache_directory("graphs") / graph.file_name
    for cached_path in (path, path.with_suffix("")):  # browsers may decompress a download
        if cached_path.is_file():
            return cached_path, graph

    import pooch

    url = f"{os.environ.get('PREGEL_SNAP_URL', _BASE_URL).rstrip('/')}/{graph.file_name}"

    downloader = pooch.HTTPDownloader(sys.stderr.isatty(), 1 << 16, timeout=_TIMEOUT_SECONDS)

    def download(url: str, temporary_path: str, _: object) -> None:
        downloader(url, temporary_path, None)
        # The gzip checksum keeps an error page or a partial download out of the cache.
        with gzip.open(temporary_path) as archive:
            if not sum(map(len, iter(lambda: archive.read(1 << 20), b""))):
                raise EOFError("the file is empty")

    pooch.get_logger().setLevel("WARNING")  # it would log each download and its checksum
    try:
        pooch.retrieve(url, None, fname=path.name, path=path.parent, downloader=download)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        is_offline = type(error).__name__.endswith(("ConnectionError", "Timeout", "ProxyError"))
        cause = "the server cannot be reached" if is_offline else format_error(error)
        raise InputError(
            f"cannot download {name}: {cause}; fetch {url} and save it as {path}"
        ) from None
    return path, graph
