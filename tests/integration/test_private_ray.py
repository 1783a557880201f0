"""Training with --workers on this machine, with Ray Train, TorchRec and Spark all real."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
import torch

import sdnet
from benchmarks.harness.gloo import on_workers
from sdnet_core.formats.checkpoint import Checkpoint
from sdnet_core.formats.dataset import Dataset
from sdnet_core.storage.location import Location
from tests.support import (
    ROOT,
    SMALL,
    assert_same_model,
    command,
    dataset_of,
    descendants,
    flags,
    is_running,
    read_lines,
    score_tolerance,
    served,
    start,
    unclipped,
    wait_for,
    with_column,
)
from tests.support.rating_head import vector_file
from tests.support.recipes import RANKERS, RECIPES, SEQUENCE_RANKERS
from trainer.data.batches import InteractionLoader
from trainer.engine.recipe import Recipe
from trainer.engine.runs import open_run
from trainer.engine.runtime import Runtime
from trainer.engine.settings import TrainSettings
from trainer.engine.work import work
from trainer.launch.placement import Workers, place_on_this_machine

ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')


def off_loopback(trace):
    """Connections and messages to other addresses, questions to DNS, and listeners on other addresses."""
    for line in trace.splitlines():
        if listener := re.search(r"listen\(\d+<TCP(?:v6)?:\[\[?(.*?)\]?:\d+\]>", line):
            addresses = [listener[1]]
        elif re.search(r" (connect|sendto|sendmmsg)\(", line):
            addresses = ["".join(found) for found in ADDRESS.findall(line)]
        else:
            continue
        for address in map(ipaddress.ip_address, addresses):
            if not (getattr(address, "ipv4_mapped", None) or address).is_loopback or "htons(53)" in line:
                yield line


def test_the_trace_check_sees_leaks():
    leaks = [
        '7 connect(3, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("192.0.2.1")}, 16) = 0',
        '7 connect(3, {sa_family=AF_INET, sin_port=htons(53), sin_addr=inet_addr("127.0.0.1")}, 16) = 0',
        "7 listen(3<TCP:[0.0.0.0:4000]>, 5) = 0",
        "7 listen(3<TCPv6:[[::]:4000]>, 5) = 0",
    ]
    assert list(off_loopback("\n".join([*leaks, "7 listen(3<TCPv6:[[::ffff:127.0.0.1]:4000]>, 5) = 0"]))) == leaks


@pytest.fixture(scope="module")
def whole_job(tmp_path_factory):
    """`sdnet run --workers 2`, under strace where there is one. Its workers must find a file by a relative path."""
    folder = tmp_path_factory.mktemp("job")
    sdnet.synth(folder / "reviews.json.gz", reviews=1500)
    (folder / "words.txt").write_text(f"superb{' 1' * 8}\nawful{' -1' * 8}\n")
    settings, prefix = flags(SMALL | {"device": "cpu", "word_vectors": "words.txt"}), []
    if shutil.which("strace") and subprocess.run(["strace", "-o", "/dev/null", "true"]).returncode == 0:
        calls = "trace=connect,listen,sendto,sendmmsg"
        prefix = ["strace", "-f", "--seccomp-bpf", "-qq", "-yy", "-e", calls, "-e", "signal=none", "-o", "trace"]
    words = ("run", "reviews.json.gz", "--out", "out", "--workers", 2, "--epochs", 2, *settings)
    callback = {"RAY_TRAIN_CALLBACKS": "tests.support.ray_callback.Recorder", "SDNET_REPORTS": str(folder / "reports")}
    variables = os.environ | callback | {"PYTHONPATH": str(ROOT)}
    return folder, command(*words, prefix=prefix, cwd=folder, env=variables), words


def test_the_whole_job_with_two_workers(whole_job, tmp_path):
    folder, done, words = whole_job
    assert "tuned bias" in done.stdout and "A000000000" in done.stdout
    assert "row-wise on 2 workers" in done.stderr and "rows/s" in done.stderr and "WARN" not in done.stderr
    assert "User A000000" in (folder / "out/report.html").read_text()
    assert sdnet.info(folder / "out/scores")["rows"] == 10 * 300
    sdnet.train(
        folder / "out/dataset", tmp_path, epochs=2, final_fit=True, word_vectors=str(folder / "words.txt"), **SMALL
    )
    assert_same_model(folder / "out/model", tmp_path)
    again = command(*words, cwd=folder)
    assert again.stdout == done.stdout and "nothing to do" in again.stderr and "Scoring" not in again.stderr


def test_ray_trains_callbacks_see_metrics_and_checkpoints(whole_job):
    model, reports = whole_job[0] / "out/model", read_lines(whole_job[0] / "reports")
    assert all(len(report["metrics"]) == 2 for report in reports)
    fit = sdnet.info(model)["training"]["rating"]
    first_fit = [report for report in reports if "/checkpoints/rating/" in report["pointer"]["uri"]]
    found = [(report["metrics"][0]["epochs"], report["metrics"][0]["validation/mse"]) for report in first_fit]
    assert found == [(number + 1, epoch["validation"]) for number, epoch in enumerate(fit["history"])]
    assert len(Checkpoint.open(Location.of(first_fit[-1]["pointer"]["uri"])).manifest.progress.history) == 2


def test_private_ray_and_spark_stay_on_loopback(whole_job):
    if not (trace := whole_job[0] / "trace").exists():
        pytest.skip("needs strace")
    assert len(re.findall(r"listen\(\d+<TCP(v6)?:\[\S+:\d+\]>", trace.read_text())) > 10
    assert list(off_loopback(trace.read_text())) == []


def train_as_worker(runtime, runs):
    for run in runs:
        work(run, runtime)


@pytest.mark.slow
def test_a_run_moves_between_worker_counts(planted, tmp_path, monkeypatch):
    """From one process to 2, 1 and 3 workers. One worker's batches have no text, and another's one word a review.

    The last are Ray's. They must not import the user's own trainer.py from the current folder.
    """
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trainer.py").write_text("raise ImportError('not SDNet')")
    rows, words = planted[0][:700], planted[1]
    dataset = dataset_of(tmp_path / "dataset", rows, words, part_rows=50)
    stored, limits = Dataset.open(dataset), {}
    for rank in (0, 1):
        runtime = Runtime(torch.device("cpu"), print, rank, 3)
        for batch in InteractionLoader(stored, ["train"], runtime).batches(101, epoch=3):
            limits |= dict.fromkeys(zip(batch.user.tolist(), batch.item.tolist(), strict=True), rank)
    tokens = [row["tokens"][: limits.get((row["user"], row["item"]))] for row in rows.to_pylist()]
    dataset_of(dataset, with_column(rows, "tokens", tokens), words, part_rows=50)
    assert Dataset.open(dataset).manifest.rows("validation") % 3
    settings = SMALL | {"preset": "paper", "biases": True, "patience": 0, "batch_size": 101, "learning_rate": 0.002}
    sdnet.train(dataset, tmp_path / "straight", epochs=4, **settings)
    assert sdnet.info(tmp_path / "straight")["training"]["rating"]["best_epoch"] == 4
    first = sdnet.train(dataset, tmp_path / "moved", epochs=1, **settings)
    for epochs, workers, sharding in [(2, 2, "table-wise"), (3, 1, "auto")]:
        recipe = Recipe.of("sdnet", None, first["settings"] | {"epochs": epochs, "sharding": sharding})
        run = open_run(Dataset.open(dataset), recipe, Location.of("moved"), overwrite=False)
        on_workers(workers, train_as_worker, [run])
    sdnet.train(dataset, "moved", epochs=4, workers=3, sharding="row-wise", **settings)
    assert_same_model(tmp_path / "moved", tmp_path / "straight")


@pytest.mark.slow
def test_every_recipe_is_the_same_on_two_workers(planted, implicit_dataset, tmp_path):
    dataset, runs = dataset_of(tmp_path / "dataset", planted[0][:1000], planted[1]), []
    vectors = vector_file(tmp_path / "v.parquet", planted[0][:900], np.random.default_rng(0).random((900, 5)).tolist())
    recipes = RECIPES | {"vectors": SMALL | {"epochs": 1, "teacher": "vectors", "vectors": vectors, "refit": True}}
    jobs = {name: (dataset, recipe) for name, recipe in recipes.items()}
    jobs |= {f"ranking-{name}": (implicit_dataset, recipe) for name, recipe in RANKERS.items()}
    timed = planted[0][:1000].append_column("time", [1e9 + np.random.default_rng(0).permutation(1000)])
    dated = dataset_of(tmp_path / "dated", timed, planted[1], part_rows=50)
    jobs |= {f"ordered-{name}": (dated, recipe | {"epochs": 2}) for name, recipe in SEQUENCE_RANKERS.items()}
    # Alone, the ranking head is held to the tight tolerance. Beside the rating head, whose teacher rounds differently
    # on two workers, one of its sharp next-item labels can change. The unordered recipes cover the two heads together.
    jobs["ordered-sdnet-in-order"][1]["heads"] = "preference"
    jobs["update"] = implicit_dataset, RANKERS["ctr-dae"] | {"start_from": tmp_path / "one-ranking-ctr-dae"}
    for name, (source, recipe) in jobs.items():
        stored = sdnet.train(source, tmp_path / f"one-{name}", **recipe)
        recipe = Recipe.of(stored["model"], None, stored["settings"])
        runs.append(open_run(Dataset.open(source), recipe, Location.of(tmp_path / name), overwrite=False))
    on_workers(2, train_as_worker, runs)
    for name in jobs:
        for head in sdnet.info(tmp_path / name)["heads"]:
            found, expected = (served(tmp_path / folder, head) for folder in (name, f"one-{name}"))
            tolerance = score_tolerance(tmp_path / name, head, expected)
            np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=f"{name}, {head}")


@pytest.mark.parametrize("how", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGKILL])
def test_ending_the_command_leaves_no_process(dataset, tmp_path, how):
    settings = flags(SMALL | {"epochs": 1000, "patience": 0})
    with start("train", dataset, "--out", tmp_path, "--workers", 1, *settings) as process:
        assert any(line.startswith("Epoch 1") for line in process.stderr)
        started = descendants(process)
        assert any("raylet" in child.name() for child in started)
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode != 0
    wait_for(lambda: not any(map(is_running, started)), 60)


def test_workers_use_gpus_only_where_each_can_have_one(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert place_on_this_machine(Workers(1, 4), TrainSettings()).on_gpus
    assert not place_on_this_machine(Workers(2, 2), TrainSettings()).on_gpus
    assert "train on its CPUs" in capsys.readouterr().err
    with pytest.raises(sdnet.SDNetError, match="this machine has 1"):
        place_on_this_machine(Workers(2, 2), TrainSettings(device="cuda"))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_one_rank_nccl_matches_one_process(dataset, tmp_path, precision):
    settings = SMALL | {"epochs": 1, "device": "cuda", "precision": precision}
    sdnet.train(dataset, tmp_path / "alone", **settings)
    sdnet.train(dataset, tmp_path / "ray", workers=1, **settings)
    np.testing.assert_allclose(unclipped(tmp_path / "ray"), unclipped(tmp_path / "alone"), atol=0.01)
