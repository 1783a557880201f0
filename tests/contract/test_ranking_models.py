"""The contract that every preference head keeps, and what is particular to SDNet's and to the hybrid."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
import pytrec_eval
import torch
from scipy import sparse

import sdnet
from sdnet.datasets.planted import planted_implicit, write_dataset
from sdnet_core import lists
from sdnet_core.formats.dataset import Dataset, Ratings
from sdnet_core.formats.model import StoredModel
from sdnet_core.storage.location import Location
from tests.support import (
    SMALL,
    assert_same_model,
    dataset_of,
    fingerprint,
    known_items,
    served,
    unclipped,
    with_column,
)
from tests.support.faults import Killed, kill_at
from tests.support.forward import training_scores
from tests.support.recipes import CPU, RANKERS, RECIPES, SEQUENCE_RANKERS
from trainer.engine.checkpoints import restore
from trainer.engine.job import Job
from trainer.engine.recipe import Recipe
from trainer.engine.teacher_files import read_checkpoint
from trainer.features.text import heaviest_words
from trainer.models.registry import MODELS


@pytest.fixture(scope="module", params=[*RANKERS, *SEQUENCE_RANKERS])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def recipe(name):
    return (RANKERS | SEQUENCE_RANKERS)[name] | {"device": "cpu"}


@pytest.fixture(scope="module")
def data(name, implicit_dataset, tmp_path_factory):
    """The planted dataset, with times if the model needs them."""
    if name in RANKERS:
        return implicit_dataset
    planted_implicit(Location.of(source := tmp_path_factory.mktemp("denser")), users=150, items=400, each=20)
    return rewritten(source, tmp_path_factory.mktemp("dated"), lambda rows: rows, dated=True, part_rows=128)


@pytest.fixture(scope="module")
def trained(recipe, data, tmp_path_factory):
    sdnet.train(data, out := tmp_path_factory.mktemp("trained"), **recipe)
    return out


def rewritten(source, out, change, dated=False, **options):
    """A copy of a planted dataset, with `change` made to the table of its rows."""
    dataset = Dataset.open(source)
    tables = [dataset.read_table(part, ["user", "item", "rating"]) for part in ("train", "validation", "test")]
    rows = pa.concat_tables(tables).sort_by([("user", "ascending"), ("item", "ascending")])
    parts = dataset.read_table("histories")["parts"].combine_chunks().flatten()
    rows = rows.append_column("part", pa.array(["train", "validation", "test"]).take(parts))
    if dated:
        rows = rows.append_column("time", [1e9 + 86_400.0 * np.random.default_rng(0).permutation(len(rows))])
    rows = change(rows.append_column("tokens", pa.array([[]] * len(rows), pa.list_(pa.int32()))))
    sides = {"documents": lists.documents(dataset).whole(), "friends": lists.friends(dataset).whole()}
    write_dataset(
        Location.of(out), rows, dataset.read_table("vocabulary")["word"].to_pylist()[2:], **sides | options, rated=False
    )
    return out


def test_every_model_is_under_contract():
    assert {
        recipe.get("model", "sdnet") for recipe in (*RECIPES.values(), *RANKERS.values(), *SEQUENCE_RANKERS.values())
    } == set(MODELS)


def test_learns_planted_structure(recipe, trained, data):
    result = sdnet.evaluate(trained, data)
    if recipe["model"].endswith("popularity"):
        assert result["ranking"].items() > {k: v for k, v in result["popularity"].items() if "@" in k}.items()
    else:
        assert result["ranking"]["recall@100"] > 1.25 * result["popularity"]["recall@100"]


def test_a_continued_run_equals_a_straight_one(recipe, trained, data, tmp_path):
    sdnet.train(data, tmp_path, **recipe | {"epochs": 1})
    sdnet.train(data, tmp_path, **recipe)
    assert fingerprint(tmp_path) == fingerprint(trained)


def test_a_run_killed_within_an_epoch_resumes(recipe, trained, data, tmp_path):
    settings = recipe | {"log_steps": 1, "checkpoint_seconds": 0}
    with kill_at(12), pytest.raises(Killed):
        sdnet.train(data, tmp_path, **settings)
    sdnet.train(data, tmp_path, **settings)
    assert fingerprint(tmp_path) == fingerprint(trained)


def test_export_and_top_k_equal_the_training_forward_pass(trained, data):
    stored = StoredModel.open(trained)
    recipe, done, opened = Recipe.stored(stored.manifest), stored.manifest.training["preference"], Dataset.open(data)
    model = recipe.learners(opened)["preference"](Job(opened, recipe.settings, CPU, ("train", "validation")))
    restore(read_checkpoint(stored, done.served_checkpoint), model)
    with torch.no_grad():
        expected, users = np.asarray(training_scores(model)), torch.arange(stored.manifest.rows("users"))
    np.testing.assert_allclose(served(trained), expected, atol=1e-4)
    scorer = sdnet.load(trained)
    found = scorer.recommend(scorer.users.ids(users.numpy()), 4)
    best = np.sort(np.where(known_items(data), -np.inf, expected))[:, :-5:-1]
    np.testing.assert_allclose(found["score"], best.ravel(), atol=1e-4)
    np.testing.assert_array_equal(found["score"], scorer.predict(found["user_id"], found["item_id"]))
    assert done.refit and done.validation == max(epoch.validation for epoch in done.history)


def test_an_unknown_user_gets_popular_items_and_a_flag(name, trained, data):
    found = sdnet.load(trained).recommend("who", 5).to_pydict()
    counts = (lists.histories(Dataset.open(data), ["train", "validation"]).whole() > 0).sum(0)
    assert all(found["unknown_user"])
    listed = [counts[int(item[1:])] for item in found["item_id"]]
    if name == "sdnet-in-order":  # it gives recent events a little more weight
        assert min(listed) >= np.sort(counts)[-8]
    else:
        assert listed == sorted(counts, reverse=True)[:5]


def test_a_folded_in_user_gets_their_own_communitys_items(recipe, trained):
    if recipe["model"].endswith("popularity"):
        pytest.skip("it is the same for everyone")
    if recipe["model"] == "sasrec":
        with pytest.raises(sdnet.SDNetError, match="cannot read a history"):
            sdnet.load(trained).recommend_new(["B000000001"])
        return
    scorer, items = sdnet.load(trained), [f"B{n:09d}" for n in range(1, 30, 4)]
    for given in ({"items": [*items, "nothing"]}, {"friends": [item.replace("B", "A") for item in items]}):
        found = scorer.recommend_new(**given, k=20, user="new").to_pydict()
        assert np.mean([int(item[1:]) % 4 == 1 for item in found["item_id"]]) > 0.6, given
        assert not set(found["item_id"]) & set(given.get("items", [])) and not any(found["unknown_user"])


def test_test_rows_cannot_change_the_model(recipe, data, tmp_path):
    def moved(rows):
        frame = rows.to_pandas()
        frame.loc[frame["part"] == "test", "item"] = frame["item"] * 7 % 400
        frame = frame.iloc[np.argsort(frame["part"] == "test", kind="stable")]
        is_repeat = frame.duplicated(["user", "item"]).sort_index()
        frame = frame.sort_index()
        frame.loc[is_repeat, "item"] = rows["item"].to_numpy()[is_repeat]
        return pa.Table.from_pandas(frame, rows.schema)

    for name, change in (("same", lambda rows: rows), ("moved", moved)):
        changed = rewritten(data, tmp_path / f"{name}-data", change, dated=recipe["model"] in SEQUENCE_RANKERS)
        sdnet.train(changed, tmp_path / name, **recipe | {"epochs": 1})
    np.testing.assert_array_equal(*(unclipped(tmp_path / name, "preference") for name in ("same", "moved")))


@pytest.mark.parametrize("rows", [1, 40])
def test_scant_data_gives_finite_scores(recipe, data, tmp_path, rows):
    def few(every):
        return every.filter(every["part"].to_numpy() == "train")[: rows + dated]  # one row has no order

    dated = recipe["model"] in SEQUENCE_RANKERS
    sdnet.train(rewritten(data, tmp_path / "data", few, dated), tmp_path / "model", **recipe | {"epochs": 1})
    assert np.isfinite(served(tmp_path / "model")).all()


def test_models_refuse_data_that_lacks_what_they_need(dataset, implicit_dataset, tmp_path):
    for source, model, message in [(implicit_dataset, "mf", "predicts ratings"), (dataset, "ctr-dae", "--friends")]:
        with pytest.raises(sdnet.SDNetError, match=message):
            sdnet.train(source, tmp_path, model=model)
    assert not list(tmp_path.iterdir())


def test_tfidf_is_the_cosine_with_the_sum_of_a_users_items(implicit_dataset, tmp_path):
    sdnet.train(implicit_dataset, tmp_path, model="tfidf", refit=False)
    counts, had = (
        lists.documents(opened := Dataset.open(implicit_dataset)).whole().toarray(),
        lists.histories(opened, ["train"]),
    )
    items = np.sqrt(counts) * np.log(401 / (1 + (counts > 0).sum(0)))
    items /= np.linalg.norm(items, axis=1, keepdims=True)
    users = had.whole().toarray() @ items
    np.testing.assert_allclose(
        served(tmp_path), users @ items.T / np.linalg.norm(users, axis=1, keepdims=True), atol=1e-5
    )


def test_the_heads_are_the_same_with_or_without_each_other_but_for_the_review_cnn(model, dataset, tmp_path):
    for heads in ("rating", "preference", "both"):
        sdnet.train(dataset, tmp_path / heads, heads=heads, epochs=2, without_inputs="review-cnn", **SMALL)
    np.testing.assert_array_equal(unclipped(tmp_path / "rating"), unclipped(model))
    np.testing.assert_array_equal(*(unclipped(tmp_path / heads, "preference") for heads in ("preference", "both")))
    assert "review-cnn" in sdnet.info(model)["training"]["preference"]["history"][0]["choices"]["input_worth"]


def test_a_long_profile_keeps_its_strongest_words():
    random = np.random.default_rng(0)
    weights = random.integers(6, size=(3, 4000)).astype(np.float32) * (random.random((3, 4000)) < [[0.1], [0.5], [1]])
    expected = weights.copy()
    np.put_along_axis(expected, np.argsort(-weights, kind="stable")[:, 1024:], 0, 1)
    np.testing.assert_array_equal(heaviest_words(lists.Matrix(weights), 1024).toarray(), expected)


def test_low_ratings_do_not_count_as_liking(tmp_path):
    """Everyone has had items 0 to 9, and hates the odd ones."""
    user, item = np.nonzero(np.random.default_rng(0).random((300, 30)) < np.repeat([0.6, 0.05], [10, 20]))
    rows = {
        "user": user,
        "item": item,
        "rating": np.where((item < 10) & (item % 2 == 1), 1, 5),
        "part": ["train"] * len(user),
    }
    dataset = dataset_of(tmp_path / "d", pa.table(rows | {"tokens": [[2]] * len(user)}), ["a"])
    gaps = []
    for weight in (0, 1):
        sdnet.train(
            dataset, tmp_path / "m", overwrite=True, heads="preference", epochs=8, dislike_weight=weight, **SMALL
        )
        scores = unclipped(tmp_path / "m", "preference").mean(0)
        gaps.append(scores[0:10:2].mean() - scores[1:10:2].mean())
    assert gaps[0] > 2 > 4 * abs(gaps[1])


def test_an_outlying_rating_leaves_the_usual_ones_liked():
    stars = np.arange(1.0, 6)
    for high in (5, 55):
        assert Ratings(1, high, 4.1, 1, median=4).liking(stars).tolist() == [0, 0, 0.5, 1, 1]
    assert (
        Ratings(4, 5, 4.6, 0.5, median=5).liking(stars[3:]).all()
        and Ratings(1, 900, 7, 40, median=1).liking(stars).all()
    )


def test_reviews_with_no_known_word_train(planted, tmp_path):
    rows = with_column(planted[0][:300], "tokens", [[1]] * 300)
    sdnet.train(dataset_of(tmp_path / "d", rows, []), tmp_path / "m", epochs=1, **SMALL)
    assert np.isfinite(unclipped(tmp_path / "m", "preference")).all()


def test_ranking_metrics_equal_trec_eval(model, dataset):
    opened, scores = Dataset.open(dataset), unclipped(model, "preference")
    scores[lists.histories(opened, ["train", "validation"]).whole().nonzero()] = -1e9
    order = np.lexsort(np.broadcast_arrays(np.arange(scores.shape[1]) * 0x9E3779B1 % 2**32, -scores))
    test = sparse.coo_array(lists.histories(opened, ["test"]).whole())
    result = sdnet.evaluate(model, dataset, k=[5, 10])["ranking"]
    for found, is_relevant in ((result, test.data > 0), (result["liked"], test.data >= 4)):
        relevant = {}
        for user, item in zip(test.row[is_relevant], test.col[is_relevant], strict=True):
            relevant.setdefault(str(user), {})[str(item)] = 1
        run = {user: {str(item): -float(place) for place, item in enumerate(order[int(user)])} for user in relevant}
        theirs = pytrec_eval.RelevanceEvaluator(relevant, {"recall.5,10", "ndcg_cut.5,10", "success.5,10"}).evaluate(
            run
        )
        assert found["users"] == len(theirs)
        for (ours, name), k in itertools.product(
            {"recall": "recall", "ndcg": "ndcg_cut", "hit_rate": "success"}.items(), (5, 10)
        ):
            assert found[f"{ours}@{k}"] == pytest.approx(np.mean([user[f"{name}_{k}"] for user in theirs.values()]))
    assert result["coverage@5"] == len(np.unique(order[np.unique(test.row), :5])) / scores.shape[1]


# Another device's rounding can tip a ReLU, or change one of a teacher's labels. On a CPU, noise of 1e-7 in SASRec's
# gradients moves a score by 1.4% of their spread.
GPU_SHARE_OF_SPREAD = {"sasrec": 0.03, "sdnet-in-order": 0.003}


@pytest.mark.gpu
def test_cuda_training_matches_the_cpu(name, recipe, trained, data, tmp_path):
    sdnet.train(data, tmp_path, **recipe | {"device": "cuda"})
    assert_same_model(tmp_path, trained, GPU_SHARE_OF_SPREAD.get(name, 0))


@pytest.mark.gpu
def test_cuda_resumes_a_run_that_was_killed_within_an_epoch(name, recipe, trained, data, tmp_path):
    settings = recipe | {"device": "cuda", "log_steps": 1, "checkpoint_seconds": 0}
    with kill_at(12), pytest.raises(Killed):
        sdnet.train(data, tmp_path, **settings)
    sdnet.train(data, tmp_path, **settings)
    assert_same_model(tmp_path, trained, GPU_SHARE_OF_SPREAD.get(name, 0))
