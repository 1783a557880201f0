"""Helpers that several test modules use."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sdnet
from benchmarks.harness.processes import BIN as BIN
from benchmarks.harness.processes import ROOT as ROOT
from benchmarks.harness.processes import descendants as descendants
from benchmarks.harness.processes import free_port as free_port
from benchmarks.harness.processes import wait_for as wait_for
from sdnet.datasets.planted import write_dataset
from sdnet_core.formats.dataset import SPLITS, Dataset
from sdnet_core.formats.model import StoredModel
from sdnet_core.lists import histories, matrix_of
from sdnet_core.storage.location import Location

SDNET = [sys.executable, "-m", "sdnet"]
SMALL_PREFERENCE = {"preference_dim": 8, "preference_topics": 12, "negatives": 64}
SMALL = {"filters": 8, "word_dim": 8, "topics": 8, "dim": 4, "rank": 4, "teacher_candidates": 24} | SMALL_PREFERENCE
"""An SDNet that trains in a moment."""

# Rating points between runs that sum in different orders. A wrong gradient, a lost row or a lost optimizer
# state moves predictions by a hundred times this or more.
AGREEMENT = 1e-4


def shared(path):
    if "SDNET_SHARED" not in os.environ:
        pytest.skip("SDNET_SHARED is not set")
    return Path(os.environ["SDNET_SHARED"], path)


def cached_encoder(name):
    """The folder of a Hugging Face model. No test downloads one."""
    hub = pytest.importorskip("huggingface_hub")
    if not isinstance(weights := hub.try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"run: hf download {name}")
    return weights.rpartition("/")[0]


def flags(settings):
    return [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]


def command(*words, check=True, prefix=(), **options):
    done = subprocess.run([*prefix, *SDNET, *map(str, words)], capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def start(*words, **options):
    return subprocess.Popen([*SDNET, *map(str, words)], stderr=subprocess.PIPE, text=True, **options)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def review(user, item, rating=4, text="fine words", time=1000):
    return {"reviewerID": user, "asin": item, "overall": rating, "reviewText": text, "unixReviewTime": time}


def write_lines(path, rows):
    lines = (row if isinstance(row, str) else json.dumps(row, ensure_ascii=False) for row in rows)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def dataset_of(path, rows, words, **options):
    write_dataset(Location.of(path), rows, words, **{"block_rows": 64, "part_rows": 256} | options)
    return path


def with_column(rows, name, values):
    return rows.set_column(rows.column_names.index(name), name, pa.array(values))


def interactions(path):
    """{(user_id, item_id): (part, rating, words)} of a stored dataset."""
    dataset = Dataset.open(path)
    users, items, words = (dataset.read_table(name)[0].to_pylist() for name in ("users", "items", "vocabulary"))
    found = {}
    for part in ("train", "validation", "test"):
        for row in dataset.read_table(part).to_pylist():
            pair = users[row["user"]], items[row["item"]]
            assert pair not in found
            found[pair] = part, row["rating"], [words[token] for token in row.get("tokens", [])]
    return found


def fingerprint(model):
    """Equal only for models that are the same to the bit."""
    manifest = StoredModel.open(model).manifest
    return manifest.fingerprint, manifest.heads


def unclipped(model, head="rating"):
    """Every user's score for every item, from the stored tables alone, in float64."""
    stored = StoredModel.open(model)
    users, items = (
        np.concatenate([stored.read_matrix(f"{head}/{side}", n) for n in range(len(stored.manifest.tables[side]))])
        for side in ("users", "items")
    )
    users, items, words = users.astype(np.float64), items.astype(np.float64), stored.manifest.heads[head].words
    scores = stored.manifest.heads[head].offset + users[:, :1] + items[:, 0] + users[:, 1:] @ items[:, 1:].T
    if words:
        tables = [stored.read_table(f"{head}/{side}-words") for side in ("users", "items")]
        users, items = (matrix_of(table["words"], table["weights"], words).toarray() for table in tables)
        scores += users.astype(np.float64) @ items.T
    return scores


def served(model, by=None):
    """The same through the scorer, and so clipped."""
    scorer = sdnet.load(model)
    pairs = pa.concat_tables(scorer.all_pairs(scorer.users.ids(np.arange(scorer.users.count)), by)).to_pandas()
    return (
        pairs.astype({"user_id": str, "item_id": str})
        .pivot(index="user_id", columns="item_id")["score"]
        .to_numpy(float)
    )


def score_tolerance(model, head, scores):
    """How far a model's `scores` may move with the number of workers, when every process has as many threads."""
    if head == "rating":
        return AGREEMENT
    if "rating" not in sdnet.info(model)["heads"]:
        return 20 * AGREEMENT  # a preference is a logit, with several times a rating's spread
    return 0.01 * np.abs(scores).max()  # the ranking head then magnifies the rating teacher's rounding


def assert_same_model(found, expected, share_of_spread=0):
    for head, fit in sdnet.info(expected)["training"].items():
        scores = unclipped(expected, head)
        gap, tolerance = np.abs(unclipped(found, head) - scores).max(), score_tolerance(expected, head, scores)
        tolerance = max(tolerance, share_of_spread * scores.std())
        assert gap <= tolerance, f"The {head} head's scores differ by {gap:.2g}; their spread is {scores.std():.2g}."
        # A list's measure moves in steps, so its curve agrees less closely.
        curves = [
            [epoch["validation"] for epoch in own["history"]] for own in (sdnet.info(found)["training"][head], fit)
        ]
        np.testing.assert_allclose(*curves, rtol=AGREEMENT if head == "rating" else 0.01)


def known_items(dataset):
    """Users x items."""
    return histories(Dataset.open(dataset), SPLITS).whole().toarray() > 0


def score_rows(path):
    return sorted(tuple(row.values()) for row in pq.read_table(path).to_pylist())
