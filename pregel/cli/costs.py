"""The commands of the cost model."""

import contextlib
import json as json_format
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import pregel
from pregel.cli.display import print_notes, print_table, print_written_path
from pregel.cli.options import (
    DEFAULT_CLUSTER,
    DEFAULT_INPUT,
    DEFAULT_PARTITIONING,
    ClusterOptions,
    File,
    Flag,
    Id,
    InputOptions,
    OutputFile,
    PartitioningOptions,
    check_plot_path,
    get_load_keywords,
    load_graph,
)
from pregel.errors import InputError
from pregel.units import escape_control_characters, format_count

_EQUATIONS = """\
cPregel    = cInit + sum of cSuperStep
cSuperStep = max cGather + max cReduce + max cApply + cExchange
cGather    = {beta_r} * bytes read + send * edges + merge * messages
             + {beta_w} * bytes written + {alpha2}
cReduce    = ({gamma} + reduce) * messages read + {alpha3}
cApply     = apply * vertices + {beta_w} * bytes written + {alpha1}
cExchange  = {latency} * messages + {first_byte} * bytes in each message's first 256 KiB
             + max({copy_byte} * bytes to other workers,
                   {link_byte} * bytes to other nodes - {link_burst})
"""
_TIME_UNITS = ("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)


@Parameter(name="*", group="Algorithm options")
@dataclass(frozen=True, kw_only=True)
class AlgorithmOptions:
    """The options of the algorithm that is forecast.

    Parameters
    ----------
    iterations
        For pagerank and label-propagation.
    tol
        For pagerank.
    damping
        For pagerank.
    method
        For components.
    source
        For bfs and sssp.
    option
        Any other keyword of the algorithm's function. The value is JSON, or else text.
    """

    iterations: int | None = None
    tol: float | None = None
    damping: float | None = None
    method: Literal["jump", "propagate"] | None = None
    source: Id | None = None
    option: Annotated[
        tuple[str, ...], Parameter(metavar="NAME=VALUE", negative="", show_default=False)
    ] = ()

    def to_keywords(self) -> dict[str, Any]:
        """Return the flags that were given, and each `--option`, as the algorithm's arguments."""
        keywords = {name: value for name, value in asdict(self).items() if value is not None}
        for assignment in keywords.pop("option"):
            name, separator, value = assignment.partition("=")
            if not separator:
                raise InputError(f"--option {assignment!r} must have the form NAME=VALUE")
            with contextlib.suppress(ValueError, RecursionError):
                value = json_format.loads(value)
            keywords[name.replace("-", "_")] = value
        return keywords


NO_OPTIONS = AlgorithmOptions()


def explain(
    algorithm: str,
    graph: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    vertex_count: int | None = None,
    edge_count: int | None = None,
    other_workers: Annotated[
        list[int] | None, Parameter(consume_multiple=True, negative="")
    ] = None,
    link: Annotated[list[str] | None, Parameter(consume_multiple=True, negative="")] = None,
    load: Flag = False,
    json: Flag = False,
    plot: File = None,
    options: AlgorithmOptions = NO_OPTIONS,
    partitioning: PartitioningOptions = DEFAULT_PARTITIONING,
    inputs: InputOptions = DEFAULT_INPUT,
) -> None:
    """Forecast a job's time and memory, and size a cluster for it, without loading the graph.

    Parameters
    ----------
    algorithm
        The name of an algorithm's command, such as pagerank.
    graph
        The graph, as for that command. Only its metadata and a bounded sample are read.
    vertex_count
        The number of vertices, instead of an estimate.
    edge_count
        The number of edges, instead of an estimate. With this, the graph may be omitted.
    other_workers
        Also forecast for these worker counts.
    link
        Give each of those workers its own node, with links of these speeds, such as 10gbit.
    load
        Start the workers and load the whole graph, for exact statistics.
    json
        Print JSON.
    plot
        Draw time and memory by worker count to this .png, .svg or .pdf file.
    """
    check_plot_path(plot, [graph] if graph else [])
    keywords = options.to_keywords()
    keywords |= {"vertex_count": vertex_count, "edge_count": edge_count}
    keywords |= {"other_workers": other_workers or (), "link": link}
    if plot and not (other_workers or link):
        keywords["link"] = ["1gbit", "10gbit"]
    if load and graph:
        with load_graph(graph, inputs, partitioning) as loaded:
            explanation = pregel.explain(loaded, algorithm, **keywords)
    else:
        keywords |= get_load_keywords(inputs, partitioning)
        explanation = pregel.explain(graph, algorithm, **keywords)
    print(json_format.dumps(explanation, indent=1) if json else explanation)
    if plot:
        pregel.plot_explanation(explanation, plot)
        print_written_path(plot)


def fit(
    reports: Annotated[list[str] | None, Parameter(negative="")] = None,
    /,
    *,
    output: OutputFile = None,
    seconds: float = 60,
    plot: File = None,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> None:
    """Measure the cost model's constants on this machine or cluster.

    Parameters
    ----------
    reports
        Fit on these run reports, instead of running a calibration.
    output
        The profile's .json file. By default it is saved where later jobs find it.
    seconds
        Start no further calibration graph after this long.
    plot
        Draw predicted against measured times to this .png, .svg or .pdf file.
    """
    from pregel.planning.profile import get_profile_path

    check_plot_path(plot, reports or [])
    fitted = pregel.fit(reports, output=output, seconds=seconds, progress=True, **asdict(cluster))
    _print_profile(fitted)
    assert fitted.shape is not None
    print_written_path(output or str(get_profile_path(fitted.shape)))
    usage = f"with --profile {output}" if output else "by default"
    print_notes(f"jobs {'on ' * fitted.shape.on_ray}{fitted.shape} use it {usage}")
    if plot:
        pregel.plot_fit(fitted, plot)
        print_written_path(plot)


def profile(path: str | None = None, /, *, plot: File = None) -> None:
    """Show a saved cost profile.

    Parameters
    ----------
    path
        The profile's .json file. By default, every profile that is saved for this machine.
    plot
        Draw the fit of the profile at PATH to this .png, .svg or .pdf file.
    """
    from pregel.io.paths import get_display_path
    from pregel.planning.profile import list_saved_profiles

    paths = [path] if path else list(map(str, list_saved_profiles()))
    if not paths:
        raise InputError("no profile is saved for this machine; run pregel fit, or pass a file")
    if plot and len(paths) > 1:
        raise InputError(f"--plot draws one profile; pass one of {', '.join(paths)}")
    check_plot_path(plot, paths)
    for index, profile_path in enumerate(paths):
        saved = pregel.Profile.read(profile_path)
        heading = f"{get_display_path(profile_path)}: {saved.shape or 'any cluster'}"
        print("\n" * bool(index) + escape_control_characters(heading) + "\n")
        _print_profile(saved)
    if plot:
        pregel.plot_fit(saved, plot)
        print_written_path(plot)


def _print_profile(profile: pregel.Profile) -> None:
    system = profile.system
    values = {name: _format_time(seconds) for name, seconds in asdict(system).items()}
    print(_EQUATIONS.format_map(values))
    rows: list[tuple[str, ...]] = [
        (
            name,
            system.get_unit(name),
            value,
            " to ".join(map(_format_time, profile.intervals.get(name, ()))) or "not measured",
        )
        for name, value in values.items()
    ]
    print_table(["constant", "per", "time", "90% interval"], rows, left_column_count=2)
    if programs := list(profile.programs.values()):
        costs = programs[0].costs
        rows = [
            (name, costs.get_unit(name), *(_format_time(getattr(p.costs, name)) for p in programs))
            for name in costs.get_names()
        ]
        print()
        print_table(["program cost", "per", *(p.name for p in programs)], rows, left_column_count=2)
    print()
    costs_per_edge = [(name, _format_time(cost)) for name, cost in profile.placing.items()]
    print_table(["partitioner", "per edge"], costs_per_edge, left_column_count=1)
    if profile.accuracy:
        accuracy = ", ".join(f"{part} {value:.0%}" for part, value in profile.accuracy.items())
        held_out = format_count(len(profile.held_out), "held-out run")
        print("\n" + escape_control_characters(f"accuracy on {held_out}: {accuracy}"))


def _format_time(seconds: float) -> str:
    unit, size = next((pair for pair in _TIME_UNITS if seconds >= pair[1]), _TIME_UNITS[-1])
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"
