"""The commands that write seeded synthetic graphs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from cyclopts import App, Parameter

import pregel
from pregel.cli.display import print_notes
from pregel.cli.options import Flag
from pregel.progress import Progress
from pregel.units import format_count

app = App(name="generate", help="Write a seeded synthetic graph.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class GeneratorOptions:
    """The flags of every generator.

    Parameters
    ----------
    output
        A .parquet, .csv or .txt file.
    seed
        The random seed. The same seed gives the same graph.
    weights
        Add a column of random weights.
    """

    output: Annotated[str, Parameter(alias="-o", metavar="FILE")]
    seed: int = 0
    weights: Flag = False

    def write_graph(
        self, generator: Callable[..., pregel.generate.GeneratedGraph], *sizes: int, **shape: float
    ) -> None:
        """Write `generator(*sizes, **shape)` to `output`."""
        from pregel.io.paths import get_display_path

        graph = generator(*sizes, seed=self.seed, weights=self.weights, **shape)
        with Progress(enabled=True).track_activity("generating"):
            graph.write(self.output)
        print_notes(f"wrote {format_count(len(graph), 'edge')} to {get_display_path(self.output)}")


@app.command
def rmat(
    scale: int,
    *,
    edge_factor: int = 16,
    a: float = 0.57,
    b: float = 0.19,
    c: float = 0.19,
    shuffle: bool = True,
    options: GeneratorOptions,
) -> None:
    """An R-MAT graph, whose degree distribution is skewed like a social network's.

    Parameters
    ----------
    scale
        The base-2 logarithm of the number of possible ids.
    edge_factor
        The number of edges per possible id.
    a
        The probability of the adjacency matrix's top left quadrant. The defaults are Graph500's.
    b
        The probability of the top right quadrant.
    c
        The probability of the bottom left quadrant.
    shuffle
        Permute the ids, so that they are uncorrelated with degree.
    """
    options.write_graph(
        pregel.generate.rmat, scale, edge_factor=edge_factor, a=a, b=b, c=c, shuffle=shuffle
    )


@app.command
def uniform(vertices: int, edges: int, *, options: GeneratorOptions) -> None:
    """A random graph whose endpoints are drawn uniformly and independently.

    Parameters
    ----------
    vertices
        The number of possible ids.
    edges
        The number of edges.
    """
    options.write_graph(pregel.generate.uniform, vertices, edges)


@app.command
def grid(rows: int, columns: int, *, shuffle: Flag = False, options: GeneratorOptions) -> None:
    """A 2D grid, whose diameter is high like a road network's. Each edge is listed once.

    Parameters
    ----------
    rows
        The height in vertices.
    columns
        The width in vertices.
    shuffle
        Permute the ids, so that neighbors do not have adjacent ids.
    """
    options.write_graph(pregel.generate.grid, rows, columns, shuffle=shuffle)
