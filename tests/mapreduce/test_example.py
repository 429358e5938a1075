import re
from pathlib import Path


def test_doc_example_clusters_near_duplicates():
    page = (Path(__file__).parents[2] / "docs" / "mapreduce.md").read_text(encoding="utf-8")
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    assert namespace["clusters"].to_pydict() == {
        "id": list(range(1003)),
        "component": [*range(1000), 7, 7, 42],
    }
