"""Reads and writes the versioned JSON files: run reports and cost profiles."""

import json
from typing import Any

import msgspec
import numpy as np

from pregel.errors import InputError
from pregel.io import check_output, open_atomic_file, resolve_path
from pregel.io.paths import AnyPath, get_display_path
from pregel.traversal.metrics import PartitionMetrics, WorkerMetrics, get_table_type


def to_json_value(value: object) -> Any:
    """Return structs and arrays as dicts and lists. A metrics table becomes a list per column."""
    return msgspec.to_builtins(value, enc_hook=_encode_numpy)


def write_json(path: AnyPath, value: object) -> None:
    """Write `value` to the .json file `path` atomically."""
    with open_atomic_file(check_output(path, suffixes=(".json",))) as stream:
        stream.write(json.dumps(to_json_value(value)).encode())


def read_versioned_json(path: AnyPath, format_name: str, latest_version: int) -> dict[str, Any]:
    """Return the object in `path`. Raises InputError for another format or a later version."""
    (filesystem, inner_path), name = resolve_path(path), get_display_path(path)
    try:
        with filesystem.open_input_stream(inner_path) as stream:
            document = json.loads(stream.read())
    except FileNotFoundError:
        raise InputError(f"{name} does not exist") from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {name} as a {format_name}: {error}") from None
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise InputError(f"{name} is not a {format_name}")
    if document.get("version") not in range(1, latest_version + 1):
        raise InputError(
            f"{name} is a {format_name} of version {document.get('version')!r}; upgrade ray-pregel"
        )
    return document


def convert_document[T](document: dict[str, Any], struct: type[T], path: AnyPath) -> T:
    """Return the result of `read_versioned_json` as `struct`, or raise InputError for a bad key."""
    try:
        return msgspec.convert(document, struct, dec_hook=_decode_numpy)
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(
            f"the {document['format']} {get_display_path(path)} is corrupt: {error}"
        ) from None


def _encode_numpy(value: np.ndarray | np.generic) -> object:
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {name: value[name].tolist() for name in value.dtype.names}
    return value.tolist()


def _decode_numpy(expected_type: type, value: Any) -> np.ndarray:
    if not isinstance(value, dict):
        return np.array(value).astype(np.result_type(np.array(value), np.int64), casting="safe")
    table_type = get_table_type(PartitionMetrics if "partition" in value else WorkerMetrics)
    table = np.zeros(len(value.get("superstep", ())), table_type)
    for name in value.keys() & set(table_type.names or ()):
        table[name] = value[name]
    return table
