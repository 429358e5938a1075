import re
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

from partitioners import (
    DegreeBasedHashing,
    Edges,
    PartitionerError,
    assign,
    assign_shares,
    is_stateless,
    names,
    resolve,
)

SRC, DST = [10, 11, 12], [11, 12, 10]


class ByTargetIndex:
    name = "by-target-index"

    def assign(self, edges, partitions):
        return edges.numbers[edges.dst] % partitions


def test_function_receives_endpoint_keys():
    function = cloudpickle.loads(cloudpickle.dumps(resolve(lambda src, dst, n: (src + dst) % n)))
    assert assign(SRC, DST, 5, function).tolist() == [1, 3, 2]


@pytest.mark.parametrize("partitioner", [ByTargetIndex, ByTargetIndex()])
def test_accepts_object_or_class(partitioner):
    assert assign(SRC, DST, 3, partitioner).tolist() == [1, 2, 0]


@pytest.mark.parametrize("stateless", [True, False])
def test_resolve_preserves_stateless(stateless):
    def function(src, dst, partitions):
        return src % partitions

    function.stateless = stateless
    subclass = type("Subclass", (ByTargetIndex,), {"stateless": stateless})
    for partitioner in (function, subclass, subclass(), resolve(function)):
        assert is_stateless(resolve(partitioner)) is stateless
    assert not is_stateless(resolve(ByTargetIndex))


def test_entry_points_register_names(tmp_path, monkeypatch):
    (tmp_path / "my_cuts.py").write_text("def parity(src, dst, n):\n    return src % 2\n")
    metadata_directory = tmp_path / "my_cuts-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: my-cuts\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(
        "[pregel.partitioners]\nodd = my_cuts:parity\n"
        "dbh = my_cuts:parity\nbroken = my_cuts:missing\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert {"odd", "rule", "ne"} <= set(names())
    assert names().count("dbh") == 1
    assert isinstance(resolve("dbh"), DegreeBasedHashing)
    assert resolve("odd").name == "odd"
    assert assign(SRC, DST, 2, "odd").tolist() == [0, 1, 0]
    with pytest.raises(PartitionerError, match="'broken' cannot be loaded from my_cuts:missing"):
        resolve("broken")


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ([0, 1, 4], "holds 4: expected one integer from 0 to 3 per edge"),
        ([0, -1, 1], "holds -1"),
        ([0, 65_536, 1], "holds 65536"),
        ([0, 1], "has 2 entries for 3 edges"),
        ([[0], [1], [2]], r"has shape \(3, 1\)"),
        ([[0], [1, 2], 3], "is ragged"),
        ([0.0, 1.0, 2.0], "holds float64"),
        (np.ma.array([0, 1, 2], mask=[0, 1, 0]), "has masked entries"),
        (None, "is NoneType"),
        (1, "is int"),
    ],
)
def test_invalid_output_raises(output, message):
    def custom(src, dst, partitions):
        return output

    with pytest.raises(PartitionerError, match=f"the partitioner 'custom' {message}"):
        assign(SRC, DST, 4, custom)


def test_exception_is_wrapped_in_one_line_error():
    def custom(src, dst, partitions):
        raise RuntimeError("two\nlines")

    with pytest.raises(
        PartitionerError, match="'custom' raised RuntimeError: two lines"
    ) as error_info:
        assign(SRC, DST, 4, custom)
    assert isinstance(error_info.value.__cause__, RuntimeError)


def test_assign_together_must_return_one_array_per_chunk():
    class IncompleteOutput(ByTargetIndex):
        def assign_together(self, shares, partitions, **_):
            return [self.assign(shares[0], partitions)]

    with pytest.raises(PartitionerError, match="list of 2 arrays"):
        assign_shares(IncompleteOutput(), Edges.from_ids(SRC, DST).split(2), 2)


@pytest.mark.parametrize(
    ("partitioner", "message"),
    [
        ("HDRF", "did you mean 'hdrf'"),
        ("zzz", "use random, "),
        ("rule", "choose_by_rule"),
        (7, "not int"),
        (type("Nameless", (), {"assign": print}), "needs a `name`"),
    ],
)
def test_invalid_partitioner_raises(partitioner, message):
    with pytest.raises(PartitionerError, match=message):
        resolve(partitioner)


@pytest.mark.parametrize("partitions", [0, -1, 65_536, 2.0, None])
def test_invalid_partition_count_raises(partitions):
    with pytest.raises(PartitionerError, match="from 1 to 65,535"):
        assign(SRC, DST, partitions)


@pytest.mark.slow
def test_doc_examples_run_without_importing_engine():
    page = Path(__file__).parents[2] / "docs" / "custom-partitioners.md"
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    blocks = [block for block in blocks if "import pregel" not in block]
    assert len(blocks) >= 3
    check = "import sys; assert not {'pregel', 'ray', 'pyarrow'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", "\n".join([*blocks, check])], check=True, timeout=120)
