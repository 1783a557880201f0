"""The contract that every rating model keeps, and what is particular to SDNet and the bias model."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import sdnet
from sdnet.datasets.planted import planted_reviews
from sdnet_core.bias import BiasSolver, RatedPairs, tuned_biases
from sdnet_core.formats.dataset import Dataset
from sdnet_core.formats.model import StoredModel
from sdnet_core.storage.output import Output
from tests.support import dataset_of, fingerprint, served, shared, unclipped, with_column
from tests.support.recipes import RECIPES
from trainer.engine.checkpoints import Checkpoints
from trainer.engine.job import Job
from trainer.engine.loop import fit
from trainer.engine.recipe import Recipe
from trainer.engine.runtime import Runtime
from trainer.models.registry import MODELS


@pytest.fixture(scope="module", params=RECIPES.values(), ids=RECIPES)
def recipe(request):
    return request.param | {"device": "cpu"} | ({} if "model" in request.param else {"heads": "rating"})


@pytest.fixture(scope="module")
def trained(recipe, dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    sdnet.train(dataset, out, **recipe)
    return out


def mse(model, dataset):
    return sdnet.evaluate(model, dataset)["rating"]["all"]["mse"]


def test_learns_planted_structure(recipe, tmp_path):
    """Each side has good and bad members, and a review's words say which its user and its item are."""
    random = np.random.default_rng(0)
    user, item = np.nonzero(random.random((100, 60)) < 0.4)
    rating = 2 + user % 2 + item % 2 + random.normal(0, 0.3, len(user))
    part = random.choice(["train", "validation", "test"], len(user), p=[0.8, 0.1, 0.1])
    tokens = np.column_stack([2 + user % 2, 4 + item % 2]).repeat(3, 1).tolist()
    rows = pa.table({"user": user, "item": item, "rating": rating, "tokens": tokens, "part": part})
    dataset = dataset_of(tmp_path / "d", rows, list("abcd"))
    sdnet.train(dataset, tmp_path / "m", **recipe | {"epochs": 10, "batch_size": 128})
    assert mse(tmp_path / "m", dataset) < 0.4 * rating.var()


def test_a_seed_repeats(recipe, trained, dataset, tmp_path):
    sdnet.train(dataset, tmp_path, **recipe)
    assert fingerprint(tmp_path) == fingerprint(trained)


def test_a_continued_run_equals_a_straight_one(recipe, trained, dataset, tmp_path):
    sdnet.train(dataset, tmp_path, **recipe | {"epochs": 1 + recipe.get("teacher_pretraining", 0)})
    sdnet.train(dataset, tmp_path, **recipe)
    assert fingerprint(tmp_path) == fingerprint(trained)


def test_export_equals_the_torch_model(trained, dataset):
    stored, runtime = StoredModel.open(trained), Runtime(torch.device("cpu"), print)
    manifest = stored.manifest
    model = MODELS[manifest.model](
        Job(Dataset.open(dataset), Recipe.of(manifest.model, None, manifest.settings).settings, runtime)
    )
    folder = stored.run_folder / "checkpoints/rating"
    fit(model, Checkpoints(folder, Output(stored.location, "reader"), runtime))
    user, item = torch.cartesian_prod(*(torch.arange(manifest.rows(side)) for side in ("users", "items"))).T
    with torch.no_grad():
        expected = model.predict(user, item).numpy()
    scorer = sdnet.load(trained)
    np.testing.assert_allclose(served(trained).ravel(), expected.clip(1, 5), atol=1e-5)
    lists = scorer.recommend(["A000000000", "A000000001"], 4)
    scores = expected.reshape(manifest.rows("users"), -1)[:2].copy()
    for n, known in enumerate(model.job.dataset.read_table("histories")["items"][:2].to_pylist()):
        scores[n, known] = -np.inf
    np.testing.assert_allclose(lists["score"], np.sort(scores)[:, :-5:-1].clip(1, 5).ravel(), atol=1e-5)
    np.testing.assert_array_equal(lists["score"], scorer.predict(lists["user_id"], lists["item_id"]))
    assert manifest.training["rating"].validation == min(e.validation for e in manifest.training["rating"].history)


def test_an_unknown_id_scores_as_one_with_no_history(trained, dataset):
    users = Dataset.open(dataset).read_table("users").to_pylist()
    cold = next(user["user_id"] for user in users if user["train_count"] == 0)
    scores = sdnet.load(trained).score_pairs([cold, "who", "who"], ["B000000001", "B000000001", "what"]).to_pydict()
    assert scores["score"][0] == pytest.approx(scores["score"][1], abs=1e-6)
    assert 2.5 < scores["score"][2] < 4.5
    assert (scores["unknown_user"], scores["unknown_item"]) == ([False, True, True], [False, False, True])


def test_test_ratings_cannot_change_the_model(recipe, trained, planted, tmp_path):
    rows, words = planted
    changed = np.where(rows["part"].to_numpy() == "test", 100, rows["rating"])
    sdnet.train(dataset_of(tmp_path / "d", with_column(rows, "rating", changed), words), tmp_path / "m", **recipe)
    assert fingerprint(tmp_path / "m") == fingerprint(trained)


def test_any_rating_scale_trains_alike(recipe, trained, planted, dataset, tmp_path):
    rows, words = planted
    scaled = dataset_of(tmp_path / "d", with_column(rows, "rating", 25 * (rows["rating"].to_numpy() - 1)), words)
    sdnet.train(scaled, tmp_path / "m", **recipe)
    assert mse(tmp_path / "m", scaled) == pytest.approx(625 * mse(trained, dataset), rel=1e-3)


def test_refit_learns_from_validation_rows(recipe, trained, dataset, tmp_path):
    sdnet.train(dataset, tmp_path, refit=True, **recipe)
    pairs = RatedPairs.read(Dataset.open(dataset), "validation")
    errors = [np.mean((served(m)[pairs.user, pairs.item] - pairs.rating) ** 2) for m in (tmp_path, trained)]
    assert errors[0] < errors[1]


@pytest.mark.parametrize("case", ["one row", "one rating", "no text", "one word", "no validation"])
def test_degenerate_data_gives_finite_scores(recipe, planted, tmp_path, case):
    rows, words = planted[0][:300], planted[1]
    rows = {
        "one row": with_column(rows[:1], "part", ["train"]),
        "one rating": with_column(rows, "rating", [5] * 300),
        "no text": with_column(rows, "tokens", pa.array([[]] * 300, pa.list_(pa.int32()))),
        "one word": with_column(rows, "tokens", [[2 + n % 5] for n in range(300)]),
        "no validation": with_column(rows, "part", ["train"] * 300),
    }[case]
    dataset = dataset_of(tmp_path / "d", rows, words)
    if (recipe.get("model"), case) == ("ctr", "no text"):
        with pytest.raises(sdnet.SDNetError, match="needs item text or reviews"):
            sdnet.train(dataset, tmp_path / "m", **recipe)
        return
    sdnet.train(dataset, tmp_path / "m", **recipe)
    assert np.abs(served(tmp_path / "m") - np.mean(rows["rating"])).max() < 4


def test_the_teacher_pays_where_text_says_more_than_ratings(tmp_path):
    dataset = dataset_of(tmp_path / "d", *planted_reviews(12_000, seed=1, vocabulary=2000), part_rows=65_536)
    errors = {}
    for name, settings in {"none": {"teacher": "none"}, "cnn alone": {"topics": 0}, "default": {}}.items():
        sdnet.train(dataset, tmp_path / name, heads="rating", **settings)
        errors[name] = mse(tmp_path / name, dataset)
    assert max(errors["cnn alone"], errors["default"]) < 0.95 * errors["none"]


@pytest.mark.slow
def test_the_default_keeps_up_with_both_yardsticks_on_real_reviews(spark, tmp_path):
    sdnet.prepare(shared("data/amazon2014/reviews_Musical_Instruments_5.json.gz"), tmp_path / "d", spark=spark)
    sdnet.train(tmp_path / "d", tmp_path / "m")
    result = sdnet.evaluate(tmp_path / "m", tmp_path / "d")
    assert result["rating"]["warm"]["mse"] < 1.003 * result["bias"]["warm"]["mse"]
    assert result["ranking"]["ndcg@10"] > 1.4 * result["popularity"]["ndcg@10"]


def test_biases_equal_ridge_regression(dataset):
    opened = Dataset.open(dataset)
    pairs, found = RatedPairs.read(opened, "train"), BiasSolver(opened, "train").solve((2.0, 7.0))
    users, items = len(found.user), len(found.item)
    design = np.hstack([np.eye(users)[pairs.user], np.eye(items)[pairs.item]])
    penalty = np.diag([2.0] * users + [7.0] * items)
    expected = np.linalg.solve(design.T @ design + penalty, design.T @ (pairs.rating - pairs.rating.mean()))
    np.testing.assert_allclose(np.concatenate([found.user, found.item]), expected, atol=1e-4)


def test_tuned_shrinkage_is_the_best_of_a_grid(dataset):
    opened = Dataset.open(dataset)
    solver, held_out = BiasSolver(opened, "train"), RatedPairs.read(opened, "validation")

    def error(biases):
        return np.mean((biases.predict(held_out).clip(1, 5) - held_out.rating) ** 2)

    grid = [2.0**n for n in range(-2, 9)]
    assert error(tuned_biases(opened)) <= min(error(solver.solve((u, i))) for u in grid for i in grid) + 1e-6


def test_evaluate_reports_warm_and_all_rows(model, dataset, tmp_path):
    opened, result = Dataset.open(dataset), sdnet.evaluate(model, dataset)
    train, test = (RatedPairs.read(opened, part) for part in ("train", "test"))
    misses = unclipped(model)[test.user, test.item].clip(1, 5) - test.rating
    warm = np.isin(test.user, train.user) & np.isin(test.item, train.item)
    assert result["rating"]["warm"]["rows"] == warm.sum() < len(warm) == result["rating"]["all"]["rows"]
    assert result["rating"]["warm"]["mse"] == pytest.approx(np.mean(misses[warm] ** 2))
    assert result["rating"]["all"]["mae"] == pytest.approx(np.abs(misses).mean())
    sdnet.train(dataset, tmp_path, model="bias")
    assert mse(tmp_path, dataset) == pytest.approx(result["bias"]["all"]["mse"])


@pytest.mark.gpu
def test_cuda_training_matches_the_cpu(recipe, trained, dataset, tmp_path):
    for name, settings in {"eager": {"cuda_graphs": False}, "graphs": {}}.items():
        sdnet.train(dataset, tmp_path / name, **recipe | {"device": "cuda", "precision": "fp32"} | settings)
        np.testing.assert_allclose(served(tmp_path / name), served(trained), atol=0.002)
    sdnet.train(dataset, tmp_path / "bf16", **recipe | {"device": "cuda"})
    assert mse(tmp_path / "bf16", dataset) == pytest.approx(mse(trained, dataset), rel=0.003)
