"""tune, compare, reproduce and the report."""

import base64
import json
import re
import tomllib

import numpy as np
import pytest
from scipy import stats

import sdnet
from sdnet.datasets.planted import planted_reviews
from sdnet.experiments import published
from sdnet.experiments.comparison import paired, recipes_of
from sdnet.experiments.paper import paper_name
from sdnet.experiments.spaces import SPACES
from sdnet_core.bias import RatedPairs
from sdnet_core.formats.dataset import Dataset
from sdnet_core.storage.location import Location
from tests.support import SMALL, command, dataset_of, flags, review, served, with_column, write_lines
from trainer.engine.recipe import Recipe

SEARCH = {"model": "mf", "epochs": 3, "dim": 4}


@pytest.fixture(scope="module")
def search(dataset, tmp_path_factory):
    return sdnet.tune(dataset, tmp_path_factory.mktemp("search"), trials=8, **SEARCH)


def test_tune_writes_a_config_that_train_takes(search, dataset, tmp_path):
    errors = [trial["validation"] for trial in search["trials"]]
    assert len(set(errors)) == 8 and search["trials"][0]["values"] == {}
    assert all("dim" not in trial["values"] for trial in search["trials"])
    trained = sdnet.train(dataset, tmp_path, config=search["config"])
    assert (trained["model"], trained["training"]["rating"]["validation"]) == ("mf", min(errors))


def test_tune_resumes_and_never_sees_test_ratings(search, planted, tmp_path):
    rows, words = planted
    changed = with_column(rows, "rating", np.where(rows["part"].to_numpy() == "test", 1, rows["rating"]))
    dataset = dataset_of(tmp_path / "dataset", changed, words)
    sdnet.tune(dataset, tmp_path / "search", trials=3, **SEARCH)
    before = Location.of(tmp_path / "search/trials").stamp()
    assert sdnet.tune(dataset, tmp_path / "search", trials=8, **SEARCH)["trials"] == search["trials"]
    assert Location.of(tmp_path / "search/trials").stamp().items() > before.items()
    with pytest.raises(sdnet.SDNetError, match="another dataset, model, space or settings"):
        sdnet.tune(dataset, tmp_path / "search", model="pmf")


@pytest.mark.slow
def test_tune_runs_trials_side_by_side_on_ray(search, dataset, tmp_path):
    settings = flags({"epochs": 3, "dim": 4})
    done = command(
        "tune", dataset, "--out", tmp_path, "--model", "mf", "--trials", 4, "--workers", 2, "--json", *settings
    )
    for found, expected in zip(json.loads(done.stdout)["trials"], search["trials"][:4], strict=True):
        assert found["values"] == expected["values"]
        assert found["validation"] == pytest.approx(expected["validation"], rel=1e-5)


def test_tune_by_preference_maximises_and_trains_that_head_alone(dataset, tmp_path):
    independent = SMALL | {"without_inputs": "review-cnn"}  # a trial has no rating head, and so lacks that input
    found = sdnet.tune(dataset, tmp_path / "search", by="preference", trials=3, epochs=1, **independent)
    assert found["metric"] == "NDCG@28" and "temperature" in found["trials"][1]["values"]
    fits = sdnet.train(dataset, tmp_path / "model", config=found["config"])["training"]
    assert fits["preference"]["validation"] == max(trial["validation"] for trial in found["trials"])
    assert "rating" in fits
    best = sdnet.tune(dataset, tmp_path / "hits", metric="hit_rate@10", trials=1, epochs=1, **SMALL)["best"]
    assert best["validation"] == best["lists"]["ranking"]["hit_rate@10"] != best["lists"]["popularity"]["hit_rate@10"]


def test_compare_without_ratings_tests_lists_against_popularity(implicit_dataset, tmp_path):
    models, settings = ["tfidf", "ctr-dae", "shuffled-friends"], {"dim": 4, "epochs": 1, "pretraining": 1}
    result = sdnet.compare(implicit_dataset, tmp_path, models=models, metric="recall@20", **settings)
    tfidf, popular = result["models"]["tfidf"]["ranking"], result["popularity"]["recall@20"]
    assert tfidf["change"] == pytest.approx(tfidf["recall@20"] / popular - 1) and result["baseline"] is None
    assert result["models"]["shuffled-friends"]["settings"]["shuffle_friends"]
    assert "against popularity" in (tmp_path / "report.html").read_text()


def test_the_papers_grid_and_a_trial_that_diverges(dataset, tmp_path):
    fixed = {"epochs": 1, "batch_size": 512, "filters": 4, "word_dim": 4}
    found = sdnet.tune(dataset, tmp_path / "a", space="paper", trials=2, **fixed)
    assert found["trials"][1]["values"]["gan_weight"] in (0.01, 0.1, 1, 10)
    assert tomllib.loads((tmp_path / "a/best.toml").read_text())["profiles"] is False
    with pytest.raises(sdnet.SDNetError, match="Every trial diverged"):
        sdnet.tune(dataset, tmp_path / "b", model="mf", trials=2, table_learning_rate=1e30)


def test_every_space_names_real_settings():
    for spaces in SPACES.values():
        for model, space in spaces.items():
            assert set(space) < set(Recipe.of(model, None, {}).settings.as_dict())


def test_the_paired_test_follows_its_formula():
    ours, theirs = np.array([0.70, 0.81, 0.64, 0.90]), np.array([0.72, 0.82, 0.68, 0.91])
    gaps = ours - theirs
    error = gaps.std(ddof=1) / 2
    found = paired(ours.tolist(), theirs.tolist())
    assert found["p_value"] == pytest.approx(2 * stats.t.cdf(gaps.mean() / error, 3))
    assert found["interval"] == pytest.approx((gaps.mean() + 3.182446 * error * np.array([-1, 1])) / theirs.mean())
    assert paired([1.0], [2.0]) == {"change": -0.5, "interval": None, "p_value": None}


def test_controls_follow_the_sdnet_entry(tmp_path):
    (config := tmp_path / "mine.toml").write_text("dim = 12\n")
    recipes = recipes_of([f"sdnet={config}", "no-text", "shuffled-reviews", "bias"], {"rank": 3})
    assert recipes["no-text"] == recipes["sdnet"].changed({"teacher": "none"})
    assert recipes["shuffled-reviews"] == recipes["sdnet"].changed({"shuffle_reviews": True})
    assert (recipes["sdnet"].settings.dim, recipes["sdnet"].settings.rank) == (12, 3)
    with pytest.raises(sdnet.SDNetError, match="has the setting 'rnak'"):
        recipes_of(["sdnet"], {"rnak": 3})


@pytest.mark.slow
def test_compare_caches_its_runs_and_its_figures_are_right(spark, tmp_path, capsys):
    sdnet.synth(raw := tmp_path / "reviews.json", reviews=1500)
    options = SMALL | {"seeds": [3, 4], "epochs": 2, "spark": spark}
    first = sdnet.compare(raw, tmp_path / "out", models=["bias", "sdnet"], **options)
    capsys.readouterr()
    result = sdnet.compare(raw, tmp_path / "out", **options)
    trained = [line.partition(",")[0] for line in capsys.readouterr().err.splitlines()]
    assert trained == ["no-text", "no-text", "shuffled-reviews", "shuffled-reviews"]
    assert result["models"]["sdnet"] == first["models"]["sdnet"]
    assert json.loads((tmp_path / "out/comparison.json").read_text()) == json.loads(json.dumps(result))

    dataset, found = Dataset.open(result["splits"][0]["path"]), result["models"]["sdnet"]
    model = tmp_path / "out" / found["first_split"]["model"]
    train, test = (RatedPairs.read(dataset, part) for part in ("train", "test"))
    errors = (served(model)[test.user, test.item] - test.rating) ** 2
    assert found["mse_by_split"][0] == pytest.approx(errors[np.isin(test.item, train.item)].mean())
    few = np.isin(np.bincount(train.user)[test.user], [3, 4, 5])
    band = sdnet.evaluate(model, dataset.location.uri)["rating"]["by_user_activity"]["3-5"]
    assert (band["rows"], band["mse"]) == (few.sum(), pytest.approx(errors[few].mean()))
    assert sum(b["rows"] for b in found["by_item_activity"].values()) == sum(s["test"] for s in result["splits"])


def test_the_report_is_self_contained_and_escapes_users_text(spark, tmp_path):
    attack = '<script>alert("$x$")</script>'
    rows = [
        review(f"{attack}{n}", f"<img src=x>{(n + m) % 20}", 1 + n * m % 5, attack) for n in range(9) for m in range(10)
    ]
    (config := tmp_path / "c.toml").write_text('model = "bias"\n')
    raw = write_lines(tmp_path / "reviews.json", rows)
    sdnet.compare(raw, tmp_path / "out", models=[f"{attack}={config}"], seeds=[0], spark=spark)
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;" in page and "&lt;img src=x&gt;" in page and "<script" not in page
    images = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(images) == 2
    for image in images:
        assert b"<script" not in base64.b64decode(image.removeprefix("data:image/svg+xml;base64,"))


def test_reproduce_builds_every_table_and_figure(tmp_path):
    dataset = dataset_of(tmp_path / "reviews_Musical_Instruments_5.json", *planted_reviews(300, vocabulary=100))
    settings = flags({"epochs": 3, "filters": 4, "word_dim": 4, "max_tokens": 20})
    done = command("reproduce", dataset, "--out", tmp_path / "out", "--models", "pmf,transnet-ext,paper", *settings)
    (sections,) = json.loads((tmp_path / "out/paper.json").read_text()).values()
    assert len(sections) == 6 and all(section["title"] in done.stdout for section in sections)
    ablations = sections[2]["blocks"][0]["rows"]
    assert [row[2] for row in ablations] == list(published.TABLE_6["Musical Instruments"])
    assert len({row[1] for row in ablations}) == 6
    assert (tmp_path / "out/report.html").read_text().count("<img") == 3
    assert paper_name("reviews_Digital_Music.json.gz") in published.TABLE_4
