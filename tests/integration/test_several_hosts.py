"""Training on hosts that have their own networks and names: Linux namespaces on this machine, with no route out.

One cluster serves every test: see `tests/support/cut_network.sh`.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import sdnet
from tests.support import ROOT, assert_same_model, flags, shared

pytestmark = pytest.mark.slow

# Ray takes a checkpoint's report every 0.25 s, so these 20 or so checkpoints leave seconds in which to cut the network.
SETTINGS = {"model": "mf", "dim": 4, "epochs": 2, "batch_size": 32, "log_steps": 8, "checkpoint_seconds": 0}
HOST2, HOST3 = r"host2 \(10\.77\.0\.2\)", r"host3 \(10\.77\.0\.3\)"


@pytest.fixture(scope="module")
def scenario(dataset):
    """The folder that the hosts shared."""
    tool = shared("tools/several-hosts")
    if not all(map(shutil.which, ["ip", "bridge", "unshare", "nsenter", "pgrep"])):
        pytest.skip("needs iproute2, util-linux and procps")
    if subprocess.run(["unshare", "--net", "--mount", "ip", "link", "add", "br0", "type", "bridge"]).returncode:
        pytest.skip("needs the right to make network namespaces")
    if ROOT.is_relative_to("/tmp") or Path(sys.prefix).is_relative_to("/tmp"):
        pytest.skip("each host has its own /tmp, so the checkout must be elsewhere")
    with tempfile.TemporaryDirectory(prefix="hosts-", dir="/tmp") as folder:
        shutil.copytree(dataset, f"{folder}/dataset")
        settings = {name: value for name, value in SETTINGS.items() if name != "model"} | {"stall_seconds": 5}
        variables = {
            "SHARED": folder,
            "VENV": sys.prefix,
            "SETTINGS": " ".join(["--model", SETTINGS["model"], *flags(settings)]),
            "EXTRA_ENV": f"PYTHONPATH={ROOT} OMP_NUM_THREADS=1 RAY_TRAIN_HEALTH_CHECK_INTERVAL_S=0.25",
        }
        words = [tool, ROOT / "tests/support/cut_network.sh"]
        done = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True, timeout=580)
        assert done.returncode == 0, done.stdout + done.stderr
        yield Path(folder)


def test_a_machine_that_is_no_node_is_told_to_submit_a_job(scenario):
    log = (scenario / "outsider.log").read_text()
    assert "only on a node of the cluster" in log and "ray job submit" in log and "Traceback" not in log, log


def test_a_cut_between_workers_is_noticed_and_the_hosts_are_named(scenario):
    log = (scenario / "cut.log").read_text()
    assert re.search(f"A worker failed: ({HOST2}|{HOST3}) has had no answer from ({HOST2}|{HOST3}) for 5 s", log), log


def test_every_pair_of_hosts_is_checked_before_training(scenario):
    after_restart = (scenario / "cut.log").read_text().partition("A worker failed")[2]
    assert re.search(f"{HOST2} cannot reach {HOST3}", after_restart), after_restart
    assert re.search(f"{HOST3} cannot reach {HOST2}", after_restart) and "Workers:" not in after_restart
    assert "exit status 1" in after_restart and "Traceback" not in after_restart


def test_the_mended_cluster_resumes_and_matches_one_process(scenario, dataset, tmp_path):
    log = (scenario / "mended.log").read_text()
    assert "Workers: 2" in log and "Resuming after" in log and "exit status 0" in log, log
    sdnet.train(dataset, tmp_path, **SETTINGS)
    assert_same_model(scenario / "model", tmp_path)
