"""What each part of the ranking head is worth: NDCG@10 on a dataset's validation rows, with that part left out.

    python -m benchmarks.ranking_parts DATASET FOLDER [--parts ...] [--distillation] [--new-users BEAUTY]

A part is a teacher's input or a key of `CHANGES`. By default it is each input that the dataset has.
`--distillation` tunes a student that learns from true items alone, and tests it. `--new-users`
leaves each fifth of the users of Beauty's folder out of training in turn; DATASET is then its `last` split.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import sdnet
from benchmarks.measure import report
from sdnet_core import lists
from sdnet_core.evaluation.metrics import hits, user_metrics
from sdnet_core.formats.dataset import Dataset
from sdnet_core.formats.model import StoredModel
from sdnet_core.process.console import say
from sdnet_core.scoring.topk import Limits
from sdnet_core.storage.location import Location
from spark_jobs.session import spark_session
from trainer.data.event_log import EventLog
from trainer.data.histories import Histories
from trainer.engine.job import Job
from trainer.engine.recipe import Recipe
from trainer.engine.runtime import Runtime
from trainer.engine.teacher_files import read_teacher
from trainer.engine.validation import best_lists, served_rows
from trainer.models.ranker.model import Ranker

CHANGES = {
    "link": {"preference_link_weight": 0},
    "with gan": {"preference_gan_weight": 0.01},
    "with orthogonality": {"preference_orthogonality_weight": 0.01},
    "with encoder": {"teacher": "encoder"},
    "soft labels": {"soft_label_weight": 0},
}


def ndcg(found, targets):
    is_hit = hits(np.where(found < 0, targets.shape[1], found), targets)
    return round(float(user_metrics(is_hit, np.diff(targets.indptr), 10)[1].mean()), 4)


def rating_teacher(dataset, folder):
    """The review CNN is an input only where a rating head has trained it."""
    if not (dataset.manifest.rated and dataset.manifest.reviewed):
        return {}
    sdnet.train(dataset.location.uri, folder / "rating", heads="rating", refit=False)
    return {"rating": read_teacher(StoredModel.open(folder / "rating"), "rating")}


def ranker(dataset, folder, settings, splits=("train",)):
    runtime, recipe = Runtime(torch.device("cpu"), lambda _: None), Recipe.of("sdnet", None, settings)
    features, teachers = Location.of(folder / "features"), rating_teacher(dataset, folder)
    return Ranker(Job(dataset, recipe.settings, runtime, splits, feature_folder=features, teachers=teachers))


def validated(dataset, folder, settings):
    model, targets = ranker(dataset, folder, settings), lists.target_items(dataset, "validation").whole()
    users = np.flatnonzero(np.diff(targets.indptr))
    model.start()
    for epoch in range(model.settings.preference_epochs):
        list(model.steps(epoch, 0))
    hidden = lists.owned_items(dataset, ["train"]).take(users)
    with torch.no_grad():
        rows = served_rows(model, "users", torch.from_numpy(users))
        found = {"student": best_lists(model, rows, Limits(hidden.indptr, hidden.indices, hash_ties=True), 10)}
    if model.settings.distils:
        found["teacher"] = model.ranking_teacher.labeller(10)(
            Histories.whole(model.log, users, model.tasks[0].is_next)
        ).items
    return {name: ndcg(own, targets[users]) for name, own in found.items()}, list(model.choices()["input_worth"])


def distillation(dataset, folder):
    fixed = {"soft_label_weight": 0, "heads": "preference"}
    search = sdnet.tune(dataset, folder / "search", by="preference", trials=10, metric="ndcg@10", **fixed)
    sdnet.train(dataset, folder / "true-items", config=search["config"], refit=True, overwrite=True)
    return round(sdnet.evaluate(folder / "true-items", dataset)["ranking"]["ndcg@10"], 4)


def new_users(dataset, source, folder):
    """Each fifth of the users is left out in turn. One fifth alone has too few hits to compare two models."""
    fifths = [left_out_fifth(dataset, source, folder / str(number), number) for number in range(5)]
    return {name: round(np.mean([own[name] for own in fifths]), 4) for name in fifths[0]} | {"fifths": fifths}


def left_out_fifth(dataset, source, folder, number):
    """The left-out users keep only their test rows, so both datasets number users alike."""
    rows = pd.read_csv(source / "interactions.csv.gz", dtype={"item_id": str})
    from_end = rows.groupby("user_id")["position"].transform("max") - rows["position"]
    user_ids = np.sort(rows["user_id"].unique().astype(str))
    users = np.sort(np.array_split(np.random.default_rng(0).permutation(len(user_ids)), 5)[number])
    is_new = rows["user_id"].isin(user_ids[users])
    with spark_session() as spark:
        given = {
            "validation": rows[~is_new & (from_end == 1)],
            "test": rows[from_end == 0],
            "item_text": source / "items.csv.gz",
        }
        sdnet.prepare(rows[~is_new & (from_end > 1)], folder / "others", spark=spark, overwrite=True, **given)
    sdnet.train(folder / "others", folder / "model", refit=True, overwrite=True, feature_cache=folder / "features")
    scorer, histories = (
        sdnet.load(folder / "model"),
        rows[is_new & (from_end > 0)].groupby("user_id")["item_id"].agg(list),
    )
    served = np.stack([scorer.items.find(scorer.recommend_new(own)["item_id"].combine_chunks()) for own in histories])
    # The teacher reads the new users' histories, and has counted none of their events.
    splits = ("train", "validation")
    teacher = ranker(Dataset.open(folder / "others"), folder, {}, splits).ranking_teacher.labeller(10)
    features, whole = teacher.args[0], EventLog.read(dataset, splits, [1], 0)
    vars(whole)["popularity"], features.log = features.log.popularity, whole
    targets = lists.target_items(dataset, "test").take(users)
    return {
        "student": ndcg(served, targets),
        "teacher": ndcg(teacher(Histories.whole(whole, users, True)).items, targets),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="*")
    parser.add_argument("--distillation", action="store_true")
    parser.add_argument("--new-users", type=Path)
    options, results = parser.parse_args(), {}
    opened = Dataset.open(options.dataset)
    if options.distillation:
        results["true items alone, tuned"] = distillation(options.dataset, options.folder)
    elif options.new_users:
        results["new users"] = new_users(opened, options.new_users, options.folder)
    else:
        results["all"], inputs = validated(opened, options.folder, {})
        say(f"all: {results['all']}")
        for part in inputs if options.parts is None else options.parts:
            results[part], _ = validated(opened, options.folder, CHANGES.get(part, {"without_inputs": part}))
            say(f"{part}: {results[part]}")
    report(results)
