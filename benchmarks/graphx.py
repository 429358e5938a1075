"""Spark GraphX as a peer, through the Scala shell that the pyspark package ships. Needs Java."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_SCRIPT = """
import org.apache.spark.graphx._
val edges = spark.read.parquet("{path}").rdd.map(row => Edge(row.getLong(0), row.getLong(1), 1))
val graph = Graph.fromEdges(edges, 1).partitionBy(PartitionStrategy.EdgePartition2D, 2).cache()
graph.numEdges; graph.numVertices
def measure(name: String)(work: => Double): Unit = {{
  val startTime = System.nanoTime; val value = work
  println(s"RESULT $name ${{(System.nanoTime - startTime) / 1e9}} $value")
}}
graph.staticPageRank(2).vertices.count
measure("pagerank") {{ graph.staticPageRank(20).vertices.values.max / graph.numVertices }}
measure("components") {{ graph.connectedComponents().vertices.values.distinct.count.toDouble }}
System.exit(0)
"""


def run_graphx(src: np.ndarray, dst: np.ndarray) -> dict[str, tuple[float, float]]:
    """Return each algorithm's seconds, with the highest rank or the number of components."""
    import pyspark

    with tempfile.TemporaryDirectory() as directory:
        path, script = Path(directory, "edges.parquet"), Path(directory, "job.scala")
        pq.write_table(pa.table({"src": src.astype(np.int64), "dst": dst.astype(np.int64)}), path)
        script.write_text(_SCRIPT.format(path=path))
        spark_home = Path(pyspark.__file__).parent
        settings = [
            "spark.ui.enabled=false",
            "spark.driver.host=127.0.0.1",
            f"spark.local.dir={directory}",
        ]
        command = [
            spark_home / "bin" / "spark-shell",
            "--master",
            "local[2]",
            "--driver-memory",
            "16g",
        ]
        command += [*(f"--conf={setting}" for setting in settings), "-I", script]
        environment = {
            "SPARK_HOME": str(spark_home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "localhost",
        }
        process = subprocess.run(
            command,
            env=os.environ | environment,
            cwd=directory,
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
        )
    results = re.findall(r"RESULT (\w+) ([\d.E-]+) ([\d.E-]+)", process.stdout)
    if len(results) < 2:
        raise SystemExit(f"GraphX failed:\n{process.stdout[-2000:]}{process.stderr[-2000:]}")
    return {name: (float(seconds), float(value)) for name, seconds, value in results}
