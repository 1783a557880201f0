"""Stopping, resuming, replacing and refusing, on a local disk and on an S3 server."""

import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import uuid
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sdnet
from benchmarks.harness.s3 import local_bucket
from sdnet.datasets.planted import planted_reviews, write_dataset
from sdnet.serve.live_model import LiveModel
from sdnet_core.formats.model import StoredModel
from sdnet_core.process import environment
from sdnet_core.process.source import source_zip
from sdnet_core.scoring.scorer import Scorer
from sdnet_core.storage.location import Location
from sdnet_core.storage.output import writers_folders
from spark_jobs.readers.files import list_files
from tests.support import SMALL, command, dataset_of, fingerprint, flags, start, wait_for
from tests.support.faults import Killed, flip_a_bit, kill_at
from trainer.engine.teacher_files import read_teacher

LONG = SMALL | {"epochs": 4, "patience": 0, "batch_size": 32, "checkpoint_seconds": 0}


@pytest.fixture(scope="module")
def bucket():
    with local_bucket("sdnet-test"):
        yield "s3://sdnet-test"


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    return Location.of(tmp_path if request.param == "disk" else f"{request.getfixturevalue('bucket')}/{uuid.uuid4()}")


@pytest.fixture(scope="module")
def straight(dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("straight")
    sdnet.train(dataset, out, device="cpu", **LONG)
    return fingerprint(out)


def test_datasets_and_models_live_anywhere(place, planted, model):
    write_dataset(place / "dataset", *planted, block_rows=64, part_rows=256)
    sdnet.train(f"{place}/dataset", f"{place}/model", epochs=2, **SMALL)
    assert sdnet.load(f"{place}/model").recommend("A000000001") == sdnet.load(model).recommend("A000000001")
    assert sdnet.evaluate(f"{place}/model", f"{place}/dataset")["same_dataset"]


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.slow)], indirect=True)
@pytest.mark.parametrize("overwrite", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_kill_at_any_change_to_storage_resumes_to_the_same_model(place, tmp_path, overwrite):
    dataset = dataset_of(tmp_path / "dataset", *planted_reviews(200, vocabulary=100))
    settings = SMALL | {"preset": "paper", "epochs": 2, "batch_size": 64, "log_steps": 2, "checkpoint_seconds": 0}
    sdnet.train(dataset, tmp_path / "straight", **settings)
    expected, seen = fingerprint(tmp_path / "straight"), set()
    for point in itertools.count(0, 1 if place.is_local else 7):
        out, old = (place / f"model-{point}").uri, None
        if overwrite:
            sdnet.train(dataset, out, model="bias")
            old = fingerprint(out)
        try:
            with kill_at(point):
                sdnet.train(dataset, out, overwrite=overwrite, **settings)
            break
        except Killed:
            pass
        found = fingerprint(out) if Location(f"{out}/_manifest.json").exists() else None
        assert found in (old, expected)
        seen.add(found == expected)
        sdnet.train(dataset, out, overwrite=overwrite, **settings)
        assert fingerprint(out) == expected
    assert point > 40 and False in seen


def test_an_input_on_any_storage_is_seen_to_change(place):
    (place / "reviews/a.json").write(b"1")
    before = list_files(f"{place}/reviews")
    assert list_files(f"{place}/reviews") == before
    (place / "reviews/b.json").write(b"2")
    assert list_files(f"{place}/reviews") != before
    assert list_files(f"{place}/re*/a.js?n") == before


def has_checkpoint(out, epoch):
    return any(
        f"checkpoints/rating/{epoch:05d}" in name and "_manifest" in name for name in Location.of(out).file_sizes()
    )


@pytest.mark.slow
def test_a_killed_process_resumes(place, dataset, straight):
    out = (place / "model").uri
    words = ("train", dataset, "--out", out, *flags(LONG))
    with start(*words) as process:
        wait_for(lambda: has_checkpoint(out, 1))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    with pytest.raises(sdnet.SDNetError, match="not a finished model folder"):
        sdnet.load(out)
    assert "Resuming after" in command(*words).stderr
    assert fingerprint(out) == straight


def test_a_second_run_takes_over_and_the_first_stops(dataset, straight, tmp_path):
    with start("train", dataset, "--out", tmp_path, *flags(LONG | {"seed": 5})) as first:
        wait_for(lambda: has_checkpoint(tmp_path, 0))
        first.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(sdnet.SDNetError, match="seed=5, not 0"):
                sdnet.train(dataset, tmp_path, **LONG)
            sdnet.train(dataset, tmp_path, overwrite=True, **LONG)
        finally:
            first.send_signal(signal.SIGCONT)
        assert "Another run has taken over" in first.stderr.read()
    assert (first.returncode, fingerprint(tmp_path)) == (1, straight)


def test_a_finished_run_is_left_alone_and_changes_are_refused_by_name(dataset, model, tmp_path):
    other = dataset_of(tmp_path / "other", *planted_reviews(100, vocabulary=100))
    before = Location.of(model).stamp()
    sdnet.train(dataset, model, epochs=np.int64(2), **SMALL)
    for source, settings, message in [
        (other, SMALL, "different dataset"),
        (dataset, {"model": "bias"}, "sdnet, not bias"),
        (dataset, SMALL | {"learning_rate": 0.5}, r"learning_rate=\S+, not 0.5"),
        (dataset, {"learning_rat": 1}, "Did you mean 'learning_rate'"),
        (dataset, {"epochs": 0}, "epochs=0"),
        (dataset, {"teacher": "gru"}, "one of cnn, lstm"),
        (dataset, {"start_from": 5}, "start_from=5"),
        (dataset, {"preset": "best"}, "presets: paper"),
        (dataset, {"workers": "3:2"}, "MIN:MAX"),
        (dataset, {"device": "cuda", "overwrite": True}, "no usable GPU"),
        (dataset, {"workers": 5000}, "at most"),
        (model, {}, "is a model folder, and a dataset folder is needed"),
    ]:
        with pytest.raises(sdnet.SDNetError, match=message):
            sdnet.train(source, model, **settings)
    assert Location.of(model).stamp() == before


def checkpoints(model):
    return sorted(file.parent.name[:5] for file in model.glob("training/*/*/*/*/_manifest.json"))


def killed_once(condition, *arguments, **settings):
    """Train, and be killed at the first file that is written after `condition` holds."""
    create = Location.create

    def guarded(location):
        if condition():
            raise Killed
        return create(location)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Location, "create", guarded)
        sdnet.train(*arguments, **settings)


def test_a_model_keeps_its_checkpoints_until_its_continuation_is_whole(dataset, tmp_path):
    settings, out = {"model": "mf", "patience": 0, "refit": True, "table_learning_rate": 0.01}, tmp_path / "model"
    sdnet.train(dataset, out, epochs=1, **settings)
    killed_once(lambda: "00003" in checkpoints(out), dataset, out, epochs=4, **settings)
    assert sdnet.update(out, dataset, tmp_path / "updated", refit=False)["training"]["rating"]["epochs"] == 1
    assert sdnet.train(dataset, out, epochs=4, **settings)["training"]["rating"]["best_epoch"] == 4
    assert checkpoints(out) == ["00004", "00004"]


def test_a_model_keeps_its_teacher_until_its_continuation_is_whole(dataset, tmp_path):
    def teacher(out):
        weights = read_teacher(StoredModel.open(out), "rating")
        return {name: tensor.tolist() for name, tensor in weights.items()}

    settings = SMALL | {"heads": "rating", "preset": "paper", "epochs": 2, "checkpoint_seconds": 0}
    sdnet.train(dataset, first := tmp_path / "first", **settings | {"epochs": 1})
    sdnet.train(dataset, whole := shutil.copytree(first, tmp_path / "whole"), **settings)
    expected = {fingerprint(out)[0]: teacher(out) for out in (first, whole)}
    assert teacher(first) != teacher(whole) and len(list(whole.glob("training/*/teacher-*"))) == 1
    for point in itertools.count():
        out = shutil.copytree(first, tmp_path / str(point))
        with suppress(Killed), kill_at(point):
            sdnet.train(dataset, out, **settings)
        assert teacher(out) == expected[fingerprint(out)[0]]
        if fingerprint(out) == fingerprint(whole):
            break


def test_of_two_unfinished_runs_the_matching_one_resumes(dataset, model, tmp_path, capsys):
    for count, seed in enumerate((1, 2), 1):
        has_saved = lambda count=count: len(checkpoints(tmp_path)) == count  # noqa: E731
        killed_once(has_saved, dataset, tmp_path, model="mf", seed=seed, overwrite=True)
    with pytest.raises(sdnet.SDNetError, match="holds an unfinished run"):
        sdnet.add_items(model, {"new": "w1"}, tmp_path)
    with pytest.raises(sdnet.SDNetError, match="not 3"):
        sdnet.train(dataset, tmp_path, model="mf", seed=3)
    sdnet.train(dataset, tmp_path, model="mf", seed=2, epochs=2)
    assert "Resuming after 1 epochs" in capsys.readouterr().err and len(list(tmp_path.glob("training/*"))) == 1


def test_replacing_spares_the_users_files_and_the_models_readers(dataset, place):
    sdnet.train(dataset, place.uri, model="bias")
    notes = [place / "data-notes.txt", place / "training/plots/loss.svg"]
    for note in notes:
        note.write(b"mine")
    expected, loaded = sdnet.load(place.uri).recommend("A000000001"), sdnet.load(place.uri)
    server = LiveModel(place.uri, map_tables=False)
    job, late_job = (Scorer(StoredModel.open(place)) for _ in range(2))  # these read lazily, as executors do
    sdnet.train(dataset, place.uri, model="popularity", overwrite=True)
    assert job.recommend("A000000001") == server.scorer.recommend("A000000001") == expected
    assert server.reload(0) and server.scorer.manifest.model == "popularity"
    sdnet.train(dataset, place.uri, model="mf", epochs=1, overwrite=True)
    assert [note.read() for note in notes] == [b"mine"] * 2
    assert len(writers_folders(place, "data-")) == 2
    with pytest.raises(sdnet.SDNetError, match="replaced more than once since it was opened"):
        late_job.recommend("A000000001")
    place.delete()
    assert loaded.recommend("A000000001") == expected


def test_odd_paths_are_understood_or_named(tmp_path):
    assert (
        Location.of((tmp_path / "a b").as_uri()) == Location.of(f"file:{tmp_path}/a b") == Location.of(tmp_path / "a b")
    )
    assert Location.of("s3a://bucket//a/") == Location.of("s3://bucket/a")
    (tmp_path / "loop").symlink_to("loop")
    for path, message in [("~no one", "There is no"), (tmp_path / "loop", "loop"), (tmp_path / "\udcff", "UTF-8")]:
        with pytest.raises(sdnet.SDNetError, match=message):
            sdnet.info(path)
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd/\udcff").touch()
    with pytest.raises(sdnet.SDNetError, match="UTF-8"):
        Location.of(tmp_path / "odd").children()
    with pytest.raises(sdnet.SDNetError, match="is a folder"):
        sdnet.synth(tmp_path, reviews=1, overwrite=True)


def test_running_out_of_memory_is_named(dataset, tmp_path):
    with pytest.raises(sdnet.SDNetError, match="ran out of memory"):  # more than any address space
        sdnet.train(dataset, tmp_path, model="deepconn", word_dim=1, window=2**29, filters=2**29)


@pytest.mark.parametrize(("quota", "most"), [("50000 100000", 1), ("max 100000", 10**6)])
def test_a_containers_quota_bounds_its_cores(tmp_path, monkeypatch, quota, most):
    (tmp_path / "cpu.max").write_text(f"{quota}\n")
    monkeypatch.setattr(environment, "_CPU_QUOTA", tmp_path / "cpu.max")
    assert environment.usable_cores() == min(most, len(os.sched_getaffinity(0)))


def test_kernels_run_from_a_zip_with_nowhere_to_cache_them(tmp_path):
    (bundle := tmp_path / "sdnet.zip").write_bytes(source_zip())
    with zipfile.ZipFile(bundle, "a") as archive:
        archive.writestr("kernel.py", "from sdnet_core.jit import compiled\n@compiled()\ndef one(): return 1\n")
    variables = os.environ | {"PYTHONPATH": str(bundle), "XDG_CACHE_HOME": f"{bundle}/cache", "NUMBA_CACHE_DIR": ""}
    words = [sys.executable, "-c", "import kernel; print(kernel.one())"]
    done = subprocess.run(words, env=variables, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "1\n" and "compiled anew" in done.stderr, done.stderr


def test_early_stopping_logs_and_what_is_kept(dataset, tmp_path):
    (config := tmp_path / "settings.toml").write_text('preset = "paper"\npatience = 2\nepochs = 1\n')
    training = sdnet.train(dataset, tmp_path / "m", config=config, epochs=50, **SMALL)["training"]["rating"]
    errors = [epoch["validation"] for epoch in training["history"]]
    assert errors.index(min(errors)) + 1 == training["best_epoch"] == len(errors) - 2
    (run,) = (record.parent for record in tmp_path.glob("m/training/*/run.json"))
    logs = EventAccumulator(str(run / "logs")).Reload()
    assert [point.value for point in logs.Scalars("validation/mse")] == pytest.approx(errors)
    assert {"loss/user_item", "loss/review", "loss/gan", "loss/link", "loss/orthogonality"} < set(
        logs.Tags()["scalars"]
    )
    assert {f"teacher-{fingerprint(tmp_path / 'm')[0]}.safetensors", "vocabulary.parquet"} < {
        file.name for file in run.iterdir()
    }
    assert [sdnet.info(c)["epochs"] for c in sorted((run / "checkpoints/rating").iterdir())] == [
        len(errors) - 2,
        len(errors),
    ]
    shutil.rmtree(tmp_path / "m" / "training")
    assert len(sdnet.load(tmp_path / "m").recommend("A000000001", 3)) == 3


@pytest.mark.parametrize("setting", ["learning_rate", "table_learning_rate"])
def test_a_non_finite_loss_stops_the_run(dataset, tmp_path, setting):
    with pytest.raises(sdnet.SDNetError, match=r"diverged.*not finite.*learning_rate"):
        sdnet.train(dataset, tmp_path, **SMALL, **{setting: 1e30})
    assert not (tmp_path / "_manifest.json").exists()


@pytest.mark.parametrize("damage", [flip_a_bit, lambda file: os.truncate(file, 40), os.remove])
@pytest.mark.parametrize(
    "pattern",
    ["dataset/*/train/*1.parquet", "model/training/*/checkpoints/rating/00002*/user_shared*", "model/*/rating/items/*"],
)
def test_a_corrupt_file_is_refused_by_name(dataset, model, tmp_path, damage, pattern):
    for name, source in (("dataset", dataset), ("model", model)):
        shutil.copytree(source, tmp_path / name)
    damage(file := next(tmp_path.glob(pattern)))
    with pytest.raises(sdnet.SDNetError, match=f"{file} is corrupt"):
        sdnet.load(tmp_path / "model").recommend("A000000001", by="rating")
        sdnet.train(tmp_path / "dataset", tmp_path / "model", epochs=3, **SMALL)


def test_a_newer_format_is_refused(model, tmp_path):
    (tmp_path / "_manifest.json").write_text(json.dumps({"kind": "model", "version": 99, "new": "fields"}))
    with pytest.raises(sdnet.SDNetError, match=r"format version 99.*Upgrade"):
        sdnet.load(tmp_path)


def test_a_full_disk_is_named_and_the_earlier_model_survives(dataset, model, tmp_path):
    shutil.copytree(model, out := tmp_path / "model")
    words = ("train", dataset, "--out", out, "--overwrite", "--epochs", 1)
    if subprocess.run(["unshare", "-rm", "true"]).returncode == 0:
        fill = f'mount -t tmpfs -o size=200k tmpfs {out}/training && exec "$@"'
        done, cause = command(*words, prefix=["unshare", "-rm", "sh", "-c", fill, "sh"], check=False), "No space left"
    else:
        limit = (resource.RLIMIT_FSIZE, (200_000, 200_000))
        done, cause = command(*words, preexec_fn=lambda: resource.setrlimit(*limit), check=False), "File too large"
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr
    assert fingerprint(out) == fingerprint(model)
