"""`spark-submit` and `--master`, against executors in processes of their own, from an empty folder."""

import os
import subprocess
from pathlib import Path

import pyspark
import pytest

import sdnet
from tests.support import BIN, ROOT, command, score_rows
from tests.support.bare_python import bare_python

MASTER = "local-cluster[2,1,1024]"
CONF = ["spark.ui.enabled=false", "spark.driver.host=127.0.0.1"]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """The bundle, and variables for a Python that has Spark's needs but neither SDNet nor torch."""
    folder = tmp_path_factory.mktemp("bare")
    command("bundle", "--out", folder)
    python = bare_python(folder)
    return folder, os.environ | {
        "PYSPARK_PYTHON": str(python),
        "SPARK_HOME": spark_home(folder),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "XDG_CACHE_HOME": str(folder / "cache"),
    }


def spark_home(folder):
    """A local cluster writes its work folders into Spark's home, and wants the RELEASE file that pip omits."""
    (home := folder / "spark").mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    (home / "RELEASE").touch()
    return str(home)


def submit(bare, tmp_path, entry, *words):
    folder, variables = bare
    (empty := tmp_path / "empty").mkdir(exist_ok=True)
    options = ["--master", MASTER, "--py-files", folder / "sdnet.zip", *(w for c in CONF for w in ("--conf", c))]
    done = subprocess.run(
        [BIN / "spark-submit", *options, entry, *map(str, words)],
        cwd=empty,
        env=variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    return done.stdout + done.stderr


def expected_rows(model, k):
    scorer = sdnet.load(model)
    users = [user for part in scorer.users.parts for user in scorer.users.part_ids(part).to_pylist()]
    return sorted(tuple(row.values()) for row in scorer.recommend(users, k).to_pylist())


def test_the_bundle_scores_on_executors_with_no_torch(bare, model, tmp_path):
    submit(bare, tmp_path, bare[0] / "sdnet_job.py", "score", model, "--out", tmp_path / "scores", "--top-k", 3)
    assert score_rows(tmp_path / "scores") == expected_rows(model, 3)


@pytest.mark.slow
def test_a_failed_task_and_a_killed_executor_change_no_row(bare, spark, model, tmp_path):
    sdnet.synth(reviews := tmp_path / "reviews.json", reviews=1000)
    log = submit(bare, tmp_path, ROOT / "tests/support/flaky_job.py", reviews, model, tmp_path)
    assert log.count("Lost executor") >= 2 and "a passing fault" in log
    assert len([*tmp_path.glob("*-task-failed"), *tmp_path.glob("*-executor-killed")]) == 4
    calm = sdnet.prepare(reviews, tmp_path / "calm", spark=spark, part_rows=256, min_count=2)
    assert sdnet.info(tmp_path / "dataset")["fingerprint"] == calm["fingerprint"]
    assert score_rows(tmp_path / "scores") == expected_rows(model, 5)


@pytest.mark.slow
def test_master_and_settings_pass_through_and_the_code_is_shipped(bare, model, tmp_path):
    conf = [f"spark.pyspark.python={bare[1]['PYSPARK_PYTHON']}", "spark.eventLog.enabled=true"]
    conf += [f"spark.eventLog.dir={tmp_path}"]
    words = ("score", model, "--out", "scores", "--top-k", 3, "--master", MASTER)
    command(*words, *(w for c in conf for w in ("--conf", c)), cwd=tmp_path, env=bare[1])
    assert score_rows(tmp_path / "scores") == expected_rows(model, 3)
    assert list(tmp_path.glob("*app-2*"))  # a standalone application's event log
