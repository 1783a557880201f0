"""Time and peak memory of every feature that needs no Spark, at a usual size and at ten times that.

    python -m benchmarks.wide [FOLDER] [--only 'train *' --only evaluate]

Each case runs once, in a process of its own that is forked after the imports, and again if numba had to compile.
A query is the median of five. Training takes two epochs of each head. `nothing` is the memory that all start with.
"""

import argparse
import fnmatch
import functools
import multiprocessing
import shutil
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import benchmarks.harness.load_torch  # noqa: F401  # isort: skip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numba.core.event import install_recorder

import sdnet
from benchmarks.measure import median_seconds, peak_mb, report, seconds
from benchmarks.shapes import SHAPES
from sdnet.experiments import comparison, tuning  # noqa: F401  # so that no case times an import
from sdnet.report import page, write_run_report  # noqa: F401
from sdnet_core.formats.checkpoint import Progress
from sdnet_core.formats.dataset import Dataset
from sdnet_core.storage.location import Location
from sdnet_core.storage.output import Output
from trainer.engine.checkpoints import Checkpoints
from trainer.engine.job import Job
from trainer.engine.recipe import Recipe
from trainer.engine.runtime import Runtime
from trainer.features.word_vectors import random_words, start_words
from trainer.models.registry import MODELS

EPOCHS = 2
USUAL_ROWS, ODD_ROWS, SLOW_ROWS = 10_000, 5000, 2000
CPU = Runtime(torch.device("cpu"), lambda event: None)


@dataclass(frozen=True)
class Place:
    dataset: Path
    model: Path
    """The default model of that dataset, if the case asks for it."""
    out: Path
    rows: int


@dataclass(frozen=True)
class Case:
    ready: Callable[[Place], Callable[[], object]]
    """Does what is not to be timed, and returns what is."""
    shape: str = "reviews"
    rows: int = USUAL_ROWS
    needs_model: bool = False
    timer: Callable[[Callable[[], object]], float] = seconds


def training(shape="reviews", rows=USUAL_ROWS, **settings):
    return Case(lambda at: lambda: sdnet.train(at.dataset, at.out, epochs=EPOCHS, **settings), shape, rows)


def default_training(at):
    """Into `at.model`, so that later cases need not train it."""
    shutil.rmtree(at.model, ignore_errors=True)
    return functools.partial(write_model, at)


def using(work, shape="reviews", rows=USUAL_ROWS):
    return Case(lambda at: lambda: work(at), shape, rows, needs_model=True)


def query(ask, shape, rows=ODD_ROWS):
    return Case(lambda at: functools.partial(ask, sdnet.load(at.model)), shape, rows, True, median_seconds)


def first(side, count):
    return side.ids(np.arange(min(count, side.count)))


def vector_teacher(at):
    dataset = Dataset.open(at.dataset)
    rows, file = dataset.read_table("train", ["user", "item"]), at.out / "vectors.parquet"
    ids = {f"{key}_id": dataset.read_table(f"{key}s")[0].take(rows[key]) for key in ("user", "item")}
    values = np.random.default_rng(0).standard_normal(384 * len(rows), np.float32)
    pq.write_table(pa.table(ids | {"vector": pa.FixedSizeListArray.from_arrays(values, 384)}), file)
    return lambda: sdnet.train(at.dataset, at.out / "model", epochs=EPOCHS, teacher="vectors", vectors=str(file))


def default_job(at):
    return Job(Dataset.open(at.dataset), Recipe.of("sdnet", None, {}).settings, CPU)


def skip_gram(at):
    job = default_job(at)
    words = random_words(job.dataset.manifest.rows("vocabulary"), job.settings.word_dim)
    return lambda: start_words(words, "skip-gram", job)


def checkpoint(at):
    job, output = default_job(at), Output.claim(Location.of(at.out), "model", overwrite=True)
    models = {name: kind(job) for name, kind in MODELS["sdnet"].learners(job.dataset, job.settings).items()}
    return lambda: [Checkpoints(output.location / n, output, CPU).save(own, Progress()) for n, own in models.items()]


def resume(at):
    """With no epoch left to run, so that it reads the checkpoints and exports."""
    shutil.copytree(at.model, at.out, dirs_exist_ok=True)
    (at.out / "_manifest.json").unlink()
    return lambda: sdnet.train(at.dataset, at.out, epochs=EPOCHS)


def new_items(at):
    """One for every ten rows, with three reviews each."""
    dataset = Dataset.open(at.dataset)
    words, reviews = dataset.read_table("vocabulary")["word"], dataset.read_table("train")["tokens"]
    texts = [" ".join(words.take(review.values).to_pylist()) for review in reviews[: at.rows * 3 // 10]]
    items = {f"new {n}": texts[3 * n : 3 * n + 3] for n in range(at.rows // 10)}
    return lambda: sdnet.add_items(at.model, items, at.out)


def run_report(at):
    found = {"dataset": sdnet.info(at.dataset), "model": sdnet.info(at.model)}
    found["evaluation"] = sdnet.evaluate(at.model, at.dataset)
    return lambda: write_run_report(Location.of(at.out), found)


RATERS, TOWERS = ("bias", "mf", "pmf"), ("deepconn", "transnet", "transnet-ext")
ORDERED = ("recent-popularity", "pctm", "sasrec")
RANKERS = [name for name in MODELS if name not in ("sdnet", *RATERS, *TOWERS, *ORDERED)]
EVENT_QUERIES = {
    "a user with recent events": lambda model: model.recommend(first(model.users, 1), recent=first(model.items, 5)),
    "200 users with diversity": lambda model: model.recommend(first(model.users, 200), diversity=0.3),
    "similar to every item": lambda model: model.similar(first(model.items, model.items.count)),
    "next after every item": lambda model: model.next_items(first(model.items, model.items.count)),
    "best users for 20 items": lambda model: model.best_users(first(model.items, 20)),
    "why this item": lambda model: model.why(first(model.users, 1)[0].as_py(), first(model.items, 1)[0].as_py()),
}
ODD_SHAPES = ("short reviews", "skewed", "few users", "few items")
CASES = {
    "nothing": Case(lambda at: lambda: None),
    "train sdnet": Case(default_training),
    **{f"train {name}": training(model=name) for name in RATERS},
    # Their default word vectors are the case `skip-gram`.
    **{f"train {name}": training(rows=SLOW_ROWS, model=name, word_vectors="random") for name in TOWERS},
    **{f"train {name}": training("implicit", ODD_ROWS, model=name) for name in RANKERS},
    **{f"train {name}": training("events", model=name) for name in ORDERED},
    "train sdnet, events": Case(default_training, "events"),
    "train ctr on ratings": training(rows=SLOW_ROWS, model="ctr"),
    "teacher cnn": training(heads="rating"),
    "teacher lstm": training(rows=SLOW_ROWS, heads="rating", teacher="lstm"),
    "teacher none": training(heads="rating", teacher="none"),
    "teacher vectors": Case(vector_teacher),
    "skip-gram": Case(skip_gram, rows=500),
    **{f"train sdnet, {shape}": Case(default_training, shape, ODD_ROWS) for shape in ODD_SHAPES},
    "train sdnet, long reviews": training("long reviews", 500, max_tokens=2000),
    "train hybrid, skewed": training("skewed", SLOW_ROWS, model="hybrid"),
    "train cf, skewed": training("skewed", ODD_ROWS, model="cf", feedback="adoptions"),
    "checkpoint": Case(checkpoint),
    "resume and export": Case(resume, needs_model=True),
    "export vectors": using(lambda at: sdnet.export(at.model, at.out)),
    "evaluate": using(lambda at: sdnet.evaluate(at.model, at.dataset)),
    "evaluate, K=1000": using(lambda at: sdnet.evaluate(at.model, at.dataset, k=1000)),
    "evaluate, skewed": using(lambda at: sdnet.evaluate(at.model, at.dataset), "skewed", ODD_ROWS),
    "update": using(lambda at: sdnet.update(at.model, at.dataset, at.out)),
    "update, events": using(lambda at: sdnet.update(at.model, at.dataset, at.out), "events"),
    "new items": Case(new_items, needs_model=True),
    "explain": using(lambda at: sdnet.explain(at.model, "a great guitar " * (at.rows // 100))),
    "report": Case(run_report, needs_model=True),
    "tune, 3 trials": Case(lambda at: lambda: sdnet.tune(at.dataset, at.out, trials=3, epochs=EPOCHS), rows=SLOW_ROWS),
    "compare, 4 models": Case(lambda at: lambda: sdnet.compare(at.dataset, at.out, epochs=EPOCHS), rows=SLOW_ROWS),
    "200 users, K=1": query(lambda model: model.recommend(first(model.users, 200), 1), "few users"),
    "200 users, K=1000": query(lambda model: model.recommend(first(model.users, 200), 1000), "few users"),
    "every user, few items": query(lambda model: model.recommend(first(model.users, model.users.count)), "few items"),
    "a user who has most items": query(lambda model: model.recommend(first(model.users, 1)), "skewed"),
    **{f"query: {name}": query(ask, "events", USUAL_ROWS) for name, ask in EVENT_QUERIES.items()},
    "fold in 10 items": query(lambda model: model.recommend_new(first(model.items, 10)), "few users"),
    "fold in half the items": query(
        lambda model: model.recommend_new(first(model.items, model.items.count // 2)), "few users"
    ),
}


def forked(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def write_data(shape, at):
    SHAPES[shape](Location.of(at.dataset), at.rows)


def write_model(at):
    sdnet.train(at.dataset, at.model, epochs=EPOCHS)


def measured(name, at):
    """The figures, and whether numba compiled."""
    shutil.rmtree(at.out, ignore_errors=True)
    at.out.mkdir()
    work = CASES[name].ready(at)
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    with install_recorder("numba:compile") as compilations:
        found = CASES[name].timer(work)
    return {"seconds": float(f"{found:.3g}"), "peak_mb": peak_mb()}, bool(compilations.buffer)


def at_size(name, rows, folder):
    case = CASES[name]
    stem = folder / f"{case.shape} {rows}"
    at = Place(stem / "dataset", stem / "model", folder / "out", rows)
    if not at.dataset.exists():
        forked(write_data, case.shape, at)
    if case.needs_model and not at.model.exists():
        forked(write_model, at)
    found, has_compiled = forked(measured, name, at)
    if has_compiled:
        found, _ = forked(measured, name, at)
    print(f"== {name}, {rows:,} rows: {found}", file=sys.stderr)
    return {"rows": rows} | found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="Keeps the datasets and models for another run.")
    parser.add_argument("--only", action="append", metavar="PATTERN", help=f"Of: {'; '.join(CASES)}.")
    options = parser.parse_args()
    names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in options.only or ["*"])]
    if not names:
        parser.error("no case has such a name")
    with tempfile.TemporaryDirectory() as scratch:
        folder, results = options.folder or Path(scratch), {}
        for name in names:
            usual, large = (at_size(name, times * CASES[name].rows, folder) for times in (1, 10))
            results[name] = {
                "usual": usual,
                "ten times": large,
                "growth": round(large["seconds"] / usual["seconds"], 1),
            }
    report(results)


if __name__ == "__main__":
    main()
