import os
import pickle
import threading
from dataclasses import dataclass

import pyarrow as pa
import pytest
from pyarrow import fs

from pregel.io import IdKind, ReadOptions, get_common_id_type, open_source

# Set before any S3 client exists, so that none looks for credentials on the network.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
ACCESS_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class LoadedSource:
    """A source read as the engine reads it: through pickled splits, with ids unified at the end."""

    def __init__(self, source, split_count):
        self.source = source
        edges = self._read_batches(source.get_edge_splits(split_count), split_count)
        vertices = self._read_batches(source.get_vertex_splits(split_count), split_count)
        for batch in edges:
            assert batch.schema.names == ["src", "dst", *source.edge_values]
            assert source.bipartite or batch["src"].type == batch["dst"].type
            for name, dtype in source.edge_values.items():
                assert batch[name].type == pa.from_numpy_dtype(dtype)
        ids = [b[key] for b in edges for key in ("src", "dst")] + [b["id"] for b in vertices]
        self.id_type = get_common_id_type(map(IdKind.of, ids))
        self.edges = self._to_rows(edges, id_count=2)
        self.vertices = self._to_rows(vertices, id_count=1)
        self.ids = [vertex[0] for vertex in self.vertices]

    @staticmethod
    def _read_batches(splits, split_count):
        assert len(splits) == split_count
        batches = [batch for split in splits for batch in pickle.loads(pickle.dumps(split)).read()]
        for batch in batches:
            batch.validate(full=True)
            non_null_columns = batch.columns if "src" in batch.schema.names else batch.columns[:1]
            assert not any(column.null_count for column in non_null_columns)
        return batches

    def _to_rows(self, batches, id_count):
        rows = []
        for batch in batches:
            ids = [column.cast(self.id_type) for column in batch.columns[:id_count]]
            rows += zip(*(c.to_pylist() for c in ids + batch.columns[id_count:]), strict=True)
        return rows


@pytest.fixture(scope="session")
def read_source():
    def read_source(source, split_count=3, **options):
        return LoadedSource(open_source(source, ReadOptions(**options)), split_count)

    return read_source


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="edges.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@dataclass
class Role:
    """The permissions that the server enforces. An empty `prefix` allows everything."""

    prefix: str = ""
    may_list: bool = True

    def allows(self, request):
        key = request.path.lstrip("/").partition("/")[2]
        if key or not self.prefix:
            return key.startswith(self.prefix)
        if request.method == "POST":  # DeleteObjects, whose keys are in the body
            return True
        return self.may_list and request.args.get("prefix", "").startswith(self.prefix)


@pytest.fixture(scope="module")
def s3_server():
    """A moto server on loopback: its file system, and the `Role` that it enforces."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", "key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        patch.setenv("AWS_REGION", "us-east-1")
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        from moto.server import create_backend_app
        from werkzeug import Request, Response
        from werkzeug.serving import make_server

        s3_app, role = create_backend_app("s3"), Role()

        def enforce_role(environ, start_response):
            request = Request(environ)
            if role.allows(request):
                return s3_app(environ, start_response)
            request.get_data()
            return Response(ACCESS_DENIED, 403)(environ, start_response)

        http_server = make_server("127.0.0.1", 0, enforce_role, threaded=True)
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{http_server.port}"
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        filesystem = fs.S3FileSystem(
            endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True
        )
        yield filesystem, role
        http_server.shutdown()
