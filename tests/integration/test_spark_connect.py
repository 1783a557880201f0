"""A real Spark Connect server, and the oldest PySpark, give what classic Spark gives in this process."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pyspark
import pytest

from spark_jobs.session import LOOPBACK_CONF, LOOPBACK_ENV
from tests.support import ROOT, spark_round
from tests.support.bare_python import bare_python

OLDEST = Path(sys.prefix) / "oldest-pyspark"
needs_oldest = pytest.mark.skipif(not OLDEST.exists(), reason="`make test-all` installs the oldest PySpark")


@pytest.fixture(scope="module")
def same_results(spark, model, tmp_path_factory):
    """Runs the round in a program of its own, since Spark Connect takes a whole process over. Gives its log."""
    spark_round.write_inputs(inputs := tmp_path_factory.mktemp("inputs"))
    expected = spark_round.results(spark, inputs, model, tmp_path_factory.mktemp("classic"))
    assert "different vectors for item" in expected["refusal"] and len(expected["scores"]["user_id"]) == 120

    def run(master, version, *paths):
        out = tmp_path_factory.mktemp("round")
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*paths, ROOT]))}
        variables.pop("SPARK_HOME", None)
        words = [sys.executable, "-P", spark_round.__file__, master, inputs, model, out]
        done = subprocess.run(words, cwd=out, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
        found = json.loads(done.stdout.splitlines()[-1])
        assert all(own.startswith(version) for own in found["versions"].values())
        assert found["results"] == expected
        return done.stderr

    return run


@contextmanager
def connect_server(home, folder):
    """With Spark's own defaults for SQL. Its Python has no SDNet, so the client must send the code."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    conf = LOOPBACK_CONF | {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": port}
    conf |= {"spark.connect.progress.reportInterval": "100ms", "spark.sql.shuffle.partitions": 5}
    conf |= {"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"}
    variables = os.environ | LOOPBACK_ENV | {"SPARK_HOME": str(home), "XDG_CACHE_HOME": str(folder / "cache")}
    variables |= {"PYSPARK_PYTHON": str(bare_python(folder)), "PYTHONPATH": ""}
    words = [home / "bin/spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    words += ["--master", "local[2]", *(f"--conf={name}={value}" for name, value in conf.items()), "spark-internal"]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(words, cwd=folder, env=variables, stdout=log, stderr=log)
    try:
        while not _listens(port):
            assert server.poll() is None, (folder / "server.log").read_text()[-4000:]
            time.sleep(0.2)
        yield f"sc://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_spark_connect(same_results, tmp_path):
    with connect_server(Path(pyspark.__file__).parent, tmp_path) as address:
        log = same_results(address, pyspark.__version__)
    assert re.search(r"Preparing: \d+ s so far, \d+ of \d+ tasks", log)


@needs_oldest
@pytest.mark.slow
def test_the_oldest_pyspark(same_results):
    same_results("local[2]", "4.0.", OLDEST)


@needs_oldest
@pytest.mark.slow
def test_spark_connect_in_the_oldest_pyspark(same_results, tmp_path):
    with connect_server(OLDEST / "pyspark", tmp_path) as address:
        same_results(address, "4.0.", OLDEST)
