"""The result of `explain`, and its printed form."""

from typing import Any

from pregel.runtime.pool import ClusterConfig
from pregel.text_table import format_table
from pregel.units import format_bytes, format_count, format_seconds

_LABEL_WIDTH = 15
_BASIS_NOTES = {
    "sample": " (estimated from a sample)",
    "counts": " (assumed to be skewed like a social network)",
}
ROUGH_NOTE = "The constants are not fully calibrated. `pregel fit` measures them in a minute."


class Explanation(dict[str, Any]):
    """A plan and its forecast, as a dict that is ready for JSON and prints as a summary."""

    def __repr__(self) -> str:
        peak, data, limit = (
            format_bytes(self[f"{name}_bytes"])
            for name in ("peak_memory", "peak_data", "memory_limit")
        )
        size = format_count(self["vertex_count"], "vertex", "vertices")
        size += f", {format_count(self['edge_count'], 'edge')}"
        spill_text = f"{format_bytes(self['disk_bytes'])} per worker"
        if not (self["fits"] or _exceeds_memory(self)):
            spill_text += ": they do NOT fit the free disk space; set spill_directory"
        rows = [
            ("job", f"{self['algorithm']}, {ClusterConfig(**self['shape'])}"),
            ("graph", size + _BASIS_NOTES.get(self["basis"], "")),
            ("plan", _format_plan(self)),
            ("total", self._format_time("total_seconds", "total_interval_seconds")),
            ("", _format_parts(self["stage_seconds"])),
            ("compute", self._format_time("predicted_seconds", "interval_seconds")),
            ("", _format_parts(self["phase_seconds"])),
            ("peak memory", f"{peak} per worker, of which data {data} (limit {limit})"
             + ": it does NOT fit" * _exceeds_memory(self)),
            ("spill files", spill_text * self["spills"]),
        ]  # fmt: skip
        if self["partitioner"]:
            rows += [
                ("supersteps", f"{self['predicted_supersteps']:,}"),
                ("replication r", f"{self['replication_factor']:.2f}"),
                ("largest q", f"{self['largest_partition']:,} edges, "
                 f"{self['reducer_size']:,} vertices"),
                ("communication", f"{self['communication_cost']:,} items to send the vertices; "
                 f"{format_bytes(self['bytes_per_superstep'])} per superstep"),
            ]  # fmt: skip
        lines = [f"{label:<{_LABEL_WIDTH}}{text}" for label, text in rows if text]
        if names := self["ignored_options"]:
            lines += ["", f"A sample cannot use {' or '.join(names)}, so the job may be faster."]
        return "\n".join(lines + self._format_sizing() + ["", ROUGH_NOTE] * self["rough"])

    def _format_time(self, key: str, interval_key: str) -> str:
        interval = _format_interval(self[interval_key])
        return f"{format_seconds(self[key])} ({self['interval_coverage']:.0%} interval: {interval})"

    def _format_sizing(self) -> list[str]:
        if not (rows := self["extrapolations"]):
            return []
        headings = "link", "plan", "workers", "total", "interval", "data per worker", "fits"
        cells = [
            (
                row["link"] or ("measured" if row["shape"]["nodes"] > 1 else "one node"),
                _format_plan(row),
                row["shape"]["workers"],
                format_seconds(row["total_seconds"]),
                _format_interval(row["total_interval_seconds"]),
                format_bytes(row["peak_data_bytes"]),
                _format_fit(row),
            )
            for row in rows
        ]
        threads = format_count(self["shape"]["threads"], "thread")
        lines = ["", f"Extrapolated to other clusters, with {threads} per worker:"]
        lines += [format_table(headings, cells, left_column_count=2), ""]
        if (smallest := self["min_fitting_workers"]) is None:
            return [*lines, "None of these clusters fits; raise other_workers or memory."]
        lines.append(
            f"The smallest of these clusters that fits has {format_count(smallest, 'worker')}."
        )
        if (in_memory := self["min_in_memory_workers"]) not in (None, smallest):
            lines.append(f"The smallest that fits without spilling has {in_memory:,}.")
        for link, count in self["max_useful_workers"].items():
            condition = f"At {link}, more" if link else "More"
            if count == rows[-1]["shape"]["workers"]:
                lines.append(f"{condition} workers still help at {count:,}.")
            else:
                lines.append(f"{condition} workers than {count:,} save under 10% of the time.")
        if any(row["partitions"] == 1 < row["shape"]["workers"] for row in rows):
            lines.append("A plan has 1 partition where exchanges would cost more than they save.")
        return lines


def _exceeds_memory(forecast: dict[str, Any]) -> bool:
    return bool(forecast["peak_data_bytes"] > forecast["memory_limit_bytes"])


def _format_fit(forecast: dict[str, Any]) -> str:
    if forecast["fits"]:
        return "by spilling" if forecast["spills"] else "yes"
    return "no" if _exceeds_memory(forecast) else "no: disk"


def _format_plan(forecast: dict[str, Any]) -> str:
    if forecast["partitioner"] is None:
        return "no vertex program"
    return f"{forecast['partitioner']}, {format_count(forecast['partitions'], 'partition')}"


def _format_interval(bounds: list[float]) -> str:
    return " to ".join(map(format_seconds, bounds))


def _format_parts(seconds: dict[str, float]) -> str:
    return ", ".join(f"{part} {format_seconds(value)}" for part, value in seconds.items() if value)
