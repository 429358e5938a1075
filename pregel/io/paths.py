"""Local paths and URIs, and their file systems."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pyarrow as pa
from pyarrow import fs

from pregel.errors import InputError, PregelError
from pregel.units import escape_control_characters

type AnyPath = str | os.PathLike[str]

_ARROW_SCHEMES = {"s3", "gs", "gcs", "hdfs", "viewfs", "abfs", "abfss"}
_CREDENTIALS = re.compile(r"^([^/:]*):([^@]*)@")


def _split_uri(path: AnyPath) -> tuple[str, str, dict[str, str]]:
    """Return the scheme, location and query of `path`. A local path has only a location.

    Unlike in `urlsplit`, a "?" is a glob's wildcard, except before "key=" or in an HTTP URL.
    """
    scheme, separator, rest = os.fspath(path).partition("://")
    if is_local(path):
        local_path = unquote(rest) if separator and scheme == "file" else path
        return "", str(Path(local_path).expanduser().absolute()), {}
    location, *query = re.split(r"\?" if scheme.startswith("http") else r"\?(?=[\w-]+=)", rest)
    return scheme, location, dict(parse_qsl("?".join(query)))


def get_absolute_path(path: AnyPath) -> str:
    """Return `path` as an absolute path or a URI, which is valid in every process."""
    return _split_uri(path)[1] if is_local(path) else os.fspath(path)


def is_local(path: AnyPath) -> bool:
    """Return whether `path` is on the local file system."""
    scheme, separator, _ = os.fspath(path).partition("://")
    return scheme in ("", "file") or not separator or "/" in scheme


def get_display_path(path: AnyPath) -> str:
    """Return the absolute `path` without a URI's password or query, which may hold secrets."""
    scheme, location, _ = _split_uri(path)
    return f"{scheme}://{_CREDENTIALS.sub('', location)}" if scheme else location


def resolve_path(path: AnyPath) -> tuple[fs.FileSystem, str]:
    """Return the file system of `path`, and the path within it."""
    scheme, location, query = _split_uri(path)
    if not (scheme := scheme.lower()):
        return fs.LocalFileSystem(), location
    if scheme in ("s3", "s3a", "s3n"):
        scheme, query = "s3", _get_s3_settings() | query
    try:
        if scheme not in _ARROW_SCHEMES:
            import fsspec

            file_system, inner_path = fsspec.url_to_fs(os.fspath(path))
            return fs.PyFileSystem(fs.FSSpecHandler(file_system)), inner_path.rstrip("/")
        location = quote(location, safe="/:@%")
        return fs.FileSystem.from_uri(f"{scheme}://{location}?{urlencode(query)}".rstrip("?"))
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        cause = "it is not a valid URI" if location in str(error) else format_error(error)
        raise InputError(f"cannot open {get_display_path(path)}: {cause}") from None


def get_storage_options(path: AnyPath) -> dict[str, str]:
    """Return the endpoint, region and credentials of an S3 URI, by their names in `deltalake`."""
    scheme, location, query = _split_uri(path)
    if not scheme.lower().startswith("s3"):
        return {}
    query = _get_s3_settings() | query
    options = {"AWS_REGION": query["region"]} if "region" in query else {}
    if endpoint := query.get("endpoint_override"):
        url = endpoint if "://" in endpoint else f"{query.get('scheme', 'https')}://{endpoint}"
        options |= {"AWS_ENDPOINT_URL": url, "AWS_ALLOW_HTTP": str(url.startswith("http:")).lower()}
    if credentials := _CREDENTIALS.match(location):
        key, secret = map(unquote, credentials.groups())
        options |= {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
    return options


def _get_s3_settings() -> dict[str, str]:
    # Unless the URI names these, Arrow asks Amazon for the bucket's region, whatever the endpoint.
    settings = {
        "endpoint_override": os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL"),
        "region": os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION"),
    }
    return {k: v for k, v in settings.items() if v and settings["endpoint_override"]}


@contextlib.contextmanager
def translate_errors(
    error_type: type[PregelError], prefix: str, *caught_types: type[Exception]
) -> Iterator[None]:
    """Convert a library's OSError or `caught_types` in the block to `error_type`."""
    caught_types = (OSError, *caught_types)
    try:
        yield
    except PregelError, MemoryError:
        raise
    except caught_types as error:
        raise error_type(f"{prefix}: {format_error(error)}") from None


def format_error(error: BaseException) -> str:
    """Return a library's error message as one printable line."""
    code = getattr(error, "errno", None)
    text = os.strerror(code) if isinstance(code, int) and code > 0 else str(error)
    return escape_control_characters(" ".join(text.split())[:300] or type(error).__name__)


def quote_text(text: object) -> str:
    """Return user data for an error message: quoted, truncated and escaped."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")
