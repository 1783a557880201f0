"""Training on a cluster of a head and a second node, with one CPU each."""

import json
import os
import re
import signal
import subprocess

import pytest

import sdnet
from benchmarks.harness.ray_cluster import Cluster
from tests.support import ROOT, SMALL, assert_same_model, command, fingerprint, flags, start, wait_for
from trainer.engine.events import Failed, Stopped

SETTINGS = SMALL | {"heads": "rating", "epochs": 2, "batch_size": 32, "log_steps": 8, "checkpoint_seconds": 0}
COMMANDS = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as started:
        started.start_head("--num-cpus=1")
        started.add_node()
        yield started


@pytest.fixture(scope="module")
def submitted(cluster, dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("submitted")
    done = cluster.submit("train", dataset, "--out", out, "--workers", 2, *flags(SETTINGS))
    assert done.returncode == 0, done.stdout
    return out, done.stdout


def train(cluster, dataset, out, workers, **settings):
    words = ("train", dataset, "--out", out, "--workers", workers, "--address", cluster.address)
    return start(*words, *flags(SETTINGS | settings), env=cluster.env)


def test_ray_job_submit_equals_one_process(submitted, dataset, tmp_path):
    out, log = submitted
    assert "Workers: 2 on cpu" in log and "Table memory per worker" in log
    sdnet.train(dataset, tmp_path, **SETTINGS)
    assert_same_model(out, tmp_path)


def test_the_cluster_wants_its_token(cluster):
    done = cluster.submit("--help", RAY_AUTH_TOKEN="wrong")
    assert done.returncode != 0 and "token" in done.stdout.lower()


def test_output_in_the_working_copy_is_refused(cluster, dataset):
    done = cluster.submit("train", dataset, "--out", "model", "--workers", 2)
    assert done.returncode != 0 and "temporary working copy" in done.stdout


@pytest.mark.slow
def test_a_killed_worker_is_restarted_and_the_model_is_the_same(cluster, submitted, dataset, tmp_path):
    with train(cluster, dataset, tmp_path, 2) as process:
        victim = int(next(line for line in process.stderr if "process ids" in line).split()[-1])
        wait_for(lambda: list(tmp_path.glob("training/*/checkpoints/rating/00000-*/_manifest.json")))
        os.kill(victim, signal.SIGKILL)
        log = process.stderr.read()
    assert process.returncode == 0, log
    assert "A worker failed" in log and re.search(r"Resuming after 0 epochs and [1-9]\d* steps", log)
    assert fingerprint(tmp_path) == fingerprint(submitted[0])


def test_more_workers_than_the_cluster_holds_are_refused(cluster, dataset, tmp_path):
    env = cluster.env | {"RAY_ADDRESS": cluster.address}
    with start("train", dataset, "--out", tmp_path, "--workers", 3, env=env) as process:
        assert "can hold at most 2 workers" in process.stderr.read()
    assert process.returncode == 1


@pytest.mark.slow
def test_doctor_compares_the_cluster_with_one_process(cluster, tmp_path):
    done = command("doctor", "--distributed", "--address", cluster.address, "--storage", tmp_path, env=cluster.env)
    assert "ok    Distributed training: 2 workers match one process" in done.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_elastic_workers_outlive_a_node(cluster, submitted, dataset, tmp_path):
    with train(cluster, dataset, tmp_path, "1:3") as process:
        assert "Workers: 2" in next(line for line in process.stderr if "process ids" in line)
        wait_for(lambda: list(tmp_path.glob("training/*/checkpoints/rating/00000-*/_manifest.json")))
        cluster.end_node(cluster.nodes[1])
        log = process.stderr.read()
    assert process.returncode == 0 and "Workers: 1" in log and "Resuming" in log, log
    assert_same_model(tmp_path, submitted[0])


@pytest.mark.slow
def test_a_node_that_cannot_see_the_output_stops_the_run(cluster, dataset, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    for node in cluster.nodes[1:]:
        cluster.end_node(node)
    cluster.add_node(["unshare", "-rm", "sh", "-c", f'mount -t tmpfs tmpfs {tmp_path} && exec "$@"', "sh"])
    with train(cluster, dataset, tmp_path / "model", 2) as process:
        log = process.stderr.read()
    assert process.returncode == 1 and "use shared storage" in log and "Epoch" not in log, log


def test_workers_that_cannot_start_are_not_retried_for_ever():
    from ray.train import ControllerError
    from ray.train.v2._internal.exceptions import WorkerGroupStartupFailedError, WorkerGroupStartupTimeoutError
    from ray.train.v2._internal.execution.controller.state import ReschedulingState

    from trainer.launch.ray_internals import Informer

    informer = Informer((told := []).append, starts_left=1)
    no_room, broken = WorkerGroupStartupTimeoutError(2), WorkerGroupStartupFailedError("No module named 'torch'")
    for cause in (no_room, broken, no_room, broken):
        informer.after_controller_state_update(None, ReschedulingState(ControllerError(cause)))
    assert told[:2] == [Failed("No module named 'torch'"), Stopped()]
    assert isinstance(told[2], sdnet.SDNetError) and "No module named 'torch'" in str(told[2])


@pytest.mark.slow
def test_an_autoscaling_cluster_is_waited_for_until_the_time_is_up(dataset, tmp_path):
    kinds = {"head": (0, 0), "worker": (2, 2)}
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "provider": {"type": "external", "module": "tests.support.no_nodes.Provider"},
        "auth": {},
        **{f"{name}_commands": [] for name in COMMANDS},
        "file_mounts": {},
        "cluster_synced_files": [],
        "head_node_type": "head",
        "available_node_types": {
            name: {"resources": {"CPU": cpus}, "node_config": {}, "max_workers": most}
            for name, (cpus, most) in kinds.items()
        },
    }
    (tmp_path / "cluster.yaml").write_text(json.dumps(config))
    with Cluster() as cluster:
        options = ["--num-cpus=0", "--include-dashboard=false", f"--autoscaling-config={tmp_path}/cluster.yaml"]
        as_ray_up = {"RAY_enable_autoscaler_v2": "1", "RAY_CLOUD_INSTANCE_ID": "head-0", "RAY_NODE_TYPE_NAME": "head"}
        cluster.start_head(*options, PYTHONPATH=str(ROOT), **as_ray_up)
        with train(cluster, dataset, tmp_path / "model", 4, wait_seconds=5, device="cpu") as process:
            log = process.stderr.read()
    assert process.returncode == 1 and "for the autoscaler" in log and "Timed out after 5 s" in log, log
