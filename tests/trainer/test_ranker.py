"""SDNet's ranking head, end to end: what it learns from order, events and content, and how it serves."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import sdnet
from sdnet_core.formats.model import StoredModel
from sdnet_core.lists import Matrix
from tests.support import fingerprint, unclipped
from tests.support.sequences import DAY, ITEMS, LENGTH, USERS, item_id, log_dataset, user_id, walks
from trainer.engine.teacher_files import FIRST_FIT, read_teacher, within
from trainer.models.ranker import teacher_fit, teaching
from trainer.models.ranker.fitted_scorer import SERVED_FIT, FittedScorer

SMALL = {"model": "sdnet", "preference_dim": 24, "preference_topics": 12, "heads": "preference", "refit": False}


def top(table):
    return [int(item[1:]) for item in table["item_id"].to_pylist()]


def trained(folder, columns, settings=None, **options):
    sdnet.train(log_dataset(folder / "data", columns, **options), folder / "model", **SMALL | (settings or {}))
    return sdnet.load(folder / "model")


def choices(model):
    return sdnet.info(model)["training"]["preference"]["history"][-1]["choices"]


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    trained(folder := tmp_path_factory.mktemp("walked"), walks(), {"refit": True})
    return folder


def test_the_next_item_follows_the_last_one(walked):
    scorer = sdnet.load(walked / "model")
    assert sdnet.evaluate(walked / "model", walked / "data", k=1)["ranking"]["hit_rate@1"] > 0.7
    for history in ([10, 50], [50, 10], [77]):
        assert top(scorer.recommend_new(list(map(item_id, history)), k=1)) == [history[-1] + 1]
    owned = walks()["item"][:LENGTH]
    fresh = int(owned[0] + 60) % (ITEMS - 1)
    assert top(scorer.recommend(user_id(0), 1, recent=[item_id(fresh)])) == [fresh + 1]
    worth = choices(walked / "model")["input_worth"]
    assert max(worth, key=worth.get) == "transitions"


def test_two_threads_repeat_their_model_and_learn_as_much(walked, tmp_path, two_threads):
    alone = sdnet.info(walked / "model")["training"]["preference"]["validation"]
    for name in ("first", "second"):
        trained(tmp_path / name, walks())
    np.testing.assert_array_equal(*(unclipped(tmp_path / name / "model", "preference") for name in ("first", "second")))
    assert sdnet.info(tmp_path / "first/model")["training"]["preference"]["validation"] == pytest.approx(
        alone, abs=0.01
    )


def test_folding_a_history_in_gives_its_users_stored_scores(walked):
    scorer, histories = sdnet.load(walked / "model", held_out=True), walks()["item"].reshape(USERS, LENGTH)[:, :-1]
    for user in (0, 300, 499):
        stored, folded = scorer.recommend(user_id(user)), scorer.recommend_new(list(map(item_id, histories[user])))
        assert top(stored) == top(folded)
        np.testing.assert_allclose(stored["score"], folded["score"], atol=1e-4)
    longer = scorer.recommend_new([*map(item_id, histories[7]), item_id(3)])
    np.testing.assert_allclose(scorer.recommend(user_id(7), recent=[item_id(3)])["score"], longer["score"], atol=1e-4)
    assert scorer.why("new", item_id(51), 1, recent=[item_id(10), item_id(50)])["history_id"].to_pylist() == [
        item_id(50)
    ]


def test_similar_items_are_compared_by_their_vectors_and_not_their_biases(walked):
    vectors = StoredModel.open(walked / "model").read_matrix("preference/items", 0)[:, 1:-1]
    found = sdnet.load(walked / "model").similar(item_id(10), ITEMS)
    np.testing.assert_allclose(
        found["score"], vectors[top(found.select(["similar_id"]).rename_columns(["item_id"]))] @ vectors[10], atol=1e-5
    )


def test_held_out_events_cannot_change_the_model(tmp_path):
    columns = walks()
    is_held_out = columns["part"] != "train"
    moved = {"item": np.where(is_held_out, columns["item"] * 7 % ITEMS, columns["item"])}
    moved["time"] = columns["time"] + 900 * DAY * is_held_out
    for name, own in (("same", columns), ("moved", columns | moved)):
        trained(tmp_path / name, own, {"epochs": 1})
    np.testing.assert_array_equal(*(unclipped(tmp_path / name / "model", "preference") for name in ("same", "moved")))


def test_soft_labels_carry_what_only_the_teacher_knows(tmp_path):
    """Users stay with one brand. Items are too rare for ids to show that, and the student is never given brands."""
    random, items = np.random.default_rng(0), 2400
    brands = random.integers(200, size=400).repeat(5)
    columns = {
        "user": np.arange(400).repeat(5),
        "item": brands + 200 * np.concatenate([random.permutation(12)[:5] for _ in range(400)]),
        "position": np.tile(np.arange(5), 400),
        "part": np.tile(["train"] * 4 + ["test"], 400),
    }
    words = [f"brand{n}" for n in range(200)]
    documents = Matrix((np.ones(items, np.float32), (np.arange(items), 2 + np.arange(items) % 200)))
    data, found = log_dataset(tmp_path / "data", columns, words, documents=documents), []
    for weight in (0, None):
        sdnet.train(
            data, tmp_path / "m", overwrite=True, **SMALL | {"preference_topics": 2, "soft_label_weight": weight}
        )
        found.append(sdnet.evaluate(tmp_path / "m", data, k=10)["ranking"]["ndcg@10"])
    assert found[1] > 1.5 * found[0] and choices(tmp_path / "m")["input_worth"]["item-text"] > 0.2


def shop(repeat_chance=0.0):
    """After buying item n, users view n + 1 and n + 2 and buy n + 2, and then perhaps buy item n again."""
    random, rows = np.random.default_rng(0), []
    for user, first in enumerate(random.integers(ITEMS, size=600)):
        events = [(first, "purchase"), (first + 1, "view"), (first + 2, "view"), (first + 2, "purchase")]
        events = [*events, *[(first, "purchase")] * (random.random() < repeat_chance)][: 1 if user < 3 else None]
        rows += [(user, item % ITEMS, event, float(n)) for n, (item, event) in enumerate(events)]
    return dict(zip(("user", "item", "event", "position"), zip(*rows, strict=True), strict=True)) | {
        "part": ["train"] * len(rows)
    }


def test_a_view_hides_nothing_and_a_purchase_does(tmp_path):
    scorer = trained(tmp_path, shop())
    history = [item_id(n) for n in (20, 21, 22)]
    assert 22 in top(scorer.recommend_new(history, events=["purchase", "view", "view"], k=2))
    assert 22 not in top(scorer.recommend_new(history, events=["purchase", "view", "purchase"], k=ITEMS))


def test_repeat_purchases_are_recommended_where_the_data_has_them(tmp_path):
    scorer = trained(tmp_path, shop(repeat_chance=0.9))
    events = ["purchase", "view", "view", "purchase"]
    assert 20 in top(scorer.recommend_new([item_id(n) for n in (20, 21, 22, 22)], events=events, k=2))


@pytest.mark.parametrize(("weights", "best"), [("", 1), ("view:5, purchase:1", 0)])
def test_a_purchase_counts_for_more_than_a_view_unless_set_otherwise(tmp_path, weights, best):
    """Item 0 has 200 views, and item 1 has 100 purchases."""
    columns = {"user": np.arange(300), "item": [0] * 200 + [1] * 100, "event": ["view"] * 200 + ["purchase"] * 100}
    scorer = trained(tmp_path, columns | {"part": ["train"] * 300}, {"event_weights": weights, "epochs": 1})
    assert top(scorer.recommend("nobody", 1)) == [best]


def test_an_unknown_user_gets_what_is_popular_now(tmp_path):
    """Each month has its own best-seller, and the first month's sold most."""
    months = np.sort(np.random.default_rng(0).choice(8, 3000, p=[0.3] + [0.1] * 7))
    items = np.where(np.arange(3000) % 2, months, 8 + np.arange(3000) % 37)
    columns = {"user": np.arange(3000) % 1000, "item": items, "time": 1.6e9 + 7000.0 * np.arange(3000)}
    found = trained(tmp_path, columns | {"part": ["train"] * 3000}, {"epochs": 1}).recommend("nobody", 1)
    assert top(found) == [7] and found["unknown_user"].to_pylist() == [True]


@pytest.mark.parametrize("dislike", [0, -1])
def test_items_that_nobody_liked_stay_out_of_lists(tmp_path, dislike):
    """Items 0 to 19 are shown to most users, and nobody likes them."""
    user, item = np.nonzero(np.random.default_rng(0).random((300, 60)) < np.repeat([0.6, 0.1], [20, 40]))
    columns = {"user": user, "item": item, "rating": np.where(item < 20, dislike, 1), "part": ["train"] * len(user)}
    assert min(top(trained(tmp_path, columns).recommend([*map(user_id, range(300)), "nobody"], 5))) >= 20


@pytest.mark.parametrize("name", ["attributes", "item-vectors", "friends"])
def test_the_teacher_finds_the_input_that_tells(tmp_path, name):
    """Each of 40 groups of users has its own 50 items, and only the named input shows the groups."""
    random, group_of = np.random.default_rng(0), np.arange(2000) % 40
    users, each = (1200, 8) if name == "friends" else (400, 3)
    user = np.arange(users).repeat(each)
    item = user % 40 + 40 * np.concatenate([random.permutation(50)[:each] for _ in range(users)])
    is_train = (np.arange(len(user)) % each > 0) & ((user >= 200) | (name != "friends"))
    sides = {
        "attributes": {"attributes": pa.table({"brand": group_of.astype(str)})},
        "item-vectors": {"vectors": {"image": random.normal(size=(40, 4096)).astype(np.float32)[group_of]}},
        "friends": {
            "friends": Matrix(
                sparse.diags_array(
                    [1.0] * 10, offsets=[s * n for s in (200, -200) for n in range(1, 6)], shape=(1200, 1200)
                )
            )
        },
    }[name]
    columns = {"user": user, "item": item, "part": np.where(is_train, "train", "test")}
    scorer = trained(tmp_path, columns, documents=Matrix((2000, 2), dtype=np.float32), **sides)
    lists = np.reshape(top(scorer.recommend(list(map(user_id, range(200))), 10)), (200, 10))
    assert (lists % 40 == np.arange(200)[:, None] % 40).mean() > 0.8


def test_long_histories_add_a_sequence_network(tmp_path):
    columns = walks(users=60, length=36)
    trained(tmp_path, columns, {"epochs": 2, "without_inputs": "transitions,similar-users,factors,two-tower"})
    assert choices(tmp_path / "model")["input_worth"]["sequence-network"] > 0.3


def test_an_update_learns_new_events_and_keeps_the_old(walked, tmp_path):
    columns = {
        name: np.append(own, walks(seed=1)[name] + USERS if name == "user" else walks(seed=1)[name])
        for name, own in walks().items()
    }
    sdnet.update(walked / "model", log_dataset(tmp_path / "data", columns), tmp_path / "model")
    assert sdnet.evaluate(tmp_path / "model", tmp_path / "data", k=1)["ranking"]["hit_rate@1"] > 0.7


@pytest.mark.parametrize(("options", "epochs"), [({}, 1), ({"epochs": 3}, 3), ({"preference_epochs": 3}, 3)])
def test_an_updates_schedule_is_as_long_as_its_epochs(walked, tmp_path, options, epochs):
    found = sdnet.update(walked / "model", walked / "data", tmp_path, refit=False, **options)
    assert found["training"]["preference"]["epochs"] == found["settings"]["preference_epochs"] == epochs


def test_last_events_only_make_up_the_number_of_the_teachers_targets(tmp_path, monkeypatch):
    """Few of these users have events on both sides of a cutoff, but each has several last events."""
    counts, fit_scorer = [], teaching.fit_scorer

    def counting(holdout, *others):
        counts.append(int((holdout.examples.gains > 0).sum()))
        return fit_scorer(holdout, *others)

    monkeypatch.setattr(teaching, "fit_scorer", counting)
    columns = walks(users=900)
    trained(tmp_path, columns | {"part": np.full(len(columns["user"]), "train")}, {"preference_epochs": 1})
    assert counts == [500]


def test_a_folds_other_users_are_taken_before_another_fold_is_built(tmp_path, monkeypatch):
    """The first 512 users give too few targets and the first 1,024 enough. The fold has more than that."""
    logs, holdouts, teacher_holdout = [], [], teaching.teacher_holdout

    def watched(log, tasks, build, *others):
        holdouts.append(teacher_holdout(log, tasks, lambda *fold: logs.append(fold[0]) or build(*fold), *others))
        return holdouts[-1]

    monkeypatch.setattr(teaching, "teacher_holdout", watched)
    monkeypatch.setattr(teacher_fit, "_USUAL_USERS", 512)
    monkeypatch.setattr(teacher_fit, "_ENOUGH_TARGETS", 900)
    undated = {name: values for name, values in walks(users=3000).items() if name != "time"}
    trained(tmp_path, undated, {"preference_epochs": 1})
    assert len(logs) == 1
    assert 512 < len(holdouts[0].examples.gains) <= 1024


def kept_scorer(model, fit=FIRST_FIT):
    return FittedScorer.of(within(read_teacher(StoredModel.open(model), "preference"), fit))


def test_an_update_keeps_the_teachers_network_of_the_first_fit(walked, tmp_path, capsys):
    sdnet.train(walked / "data", tmp_path / "no-refit", **SMALL)
    capsys.readouterr()
    sdnet.update(walked / "model", walked / "data", tmp_path / "updated")
    assert "Fitting the ranking teacher" not in capsys.readouterr().err
    first, kept = kept_scorer(tmp_path / "no-refit"), kept_scorer(tmp_path / "updated")
    assert all(tensor.equal(kept.weights[name]) for name, tensor in first.weights.items())
    assert choices(tmp_path / "updated") == choices(walked / "model")
    # It is due again after much growth, or after a week of updates.
    assert kept.updates == 1 and not kept.is_fresh(2 * kept.events)
    assert [replace(kept, updates=count).is_fresh(kept.events) for count in (5, 6)] == [True, False]


@pytest.mark.parametrize(("final_fit", "kept_fit"), [(True, SERVED_FIT), (False, FIRST_FIT)])
def test_only_a_fit_with_no_held_out_rows_keeps_the_served_network(walked, tmp_path, final_fit, kept_fit):
    sdnet.train(walked / "data", tmp_path / "old", **SMALL | {"refit": True, "final_fit": final_fit})
    sdnet.update(tmp_path / "old", walked / "data", tmp_path / "new")
    means = {fit: kept_scorer(tmp_path / "old", fit).weights["mean"] for fit in (FIRST_FIT, SERVED_FIT)}
    kept = kept_scorer(tmp_path / "new", SERVED_FIT).weights["mean"]
    assert [fit for fit, mean in means.items() if mean.equal(kept)] == [kept_fit]


def test_an_update_with_other_inputs_fits_the_teacher_again(walked, tmp_path):
    sdnet.update(walked / "model", walked / "data", tmp_path, without_inputs="factors", refit=False)
    assert kept_scorer(tmp_path).updates == 0 and "factors" not in choices(tmp_path)["input_worth"]


def test_a_run_resumes_without_its_stored_features(walked, tmp_path):
    for epochs, cache in ((1, "first"), (4, "second")):
        sdnet.train(
            walked / "data",
            tmp_path / "m",
            **SMALL | {"refit": True, "epochs": epochs, "feature_cache": tmp_path / cache},
        )
    assert fingerprint(tmp_path / "m") == fingerprint(walked / "model")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"without_inputs": "trends"}, "'trends', which is no input"),
        ({"event_weights": "view=1"}, "TYPE:WEIGHT"),
        ({"event_weights": "view:-1"}, "TYPE:WEIGHT"),
        ({"event_weights": "view:1"}, "no event type of"),
    ],
)
def test_bad_settings_are_named(walked, tmp_path, settings, message):
    with pytest.raises(sdnet.SDNetError, match=message):
        sdnet.train(walked / "data", tmp_path, **SMALL | settings)
