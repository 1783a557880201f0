"""Whole jobs on a GPU, beside the same on a CPU. `tests/contract` compares each model at a small size."""

import numpy as np
import pyarrow as pa
import pytest

import sdnet
from sdnet.datasets.planted import planted_reviews
from tests.support import SMALL, assert_same_model, dataset_of, unclipped
from tests.support.faults import Killed, kill_at
from tests.support.recipes import RANKERS, SEQUENCE_RANKERS

pytestmark = pytest.mark.gpu
DEVICES = ("cpu", "cuda")
EXACT = SMALL | {"epochs": 2, "precision": "fp32"}


@pytest.fixture(scope="module")
def long_histories(tmp_path_factory):
    """Dated reviews in which a user walks along the items. The ranking teacher then has its sequence network."""
    random, user, step = np.random.default_rng(0), *np.divmod(np.arange(100 * 40), 40)
    item = (random.integers(300, size=100)[user] + 2 * step + random.integers(2, size=len(user))) % 300
    rows = {"user": user, "item": item, "rating": random.integers(3, 6, len(user)), "time": 1e9 + 86_400.0 * step}
    rows |= {"tokens": (2 + item[:, None] // 30).tolist()}
    rows["part"] = np.array(["train"] * 36 + ["validation"] * 2 + ["test"] * 2)[step]
    return dataset_of(tmp_path_factory.mktemp("long"), pa.table(rows), list("abcdefghij"))


@pytest.mark.parametrize("teacher", ["cnn", "lstm"])
def test_default_settings_reach_the_cpus_accuracy(tmp_path, teacher):
    """They multiply in bfloat16 or TF32, so the models are not the same, but they must be as good."""
    data, found = dataset_of(tmp_path / "data", *planted_reviews(6000, vocabulary=2000), part_rows=65_536), {}
    for device in DEVICES:
        sdnet.train(data, tmp_path / device, teacher=teacher, epochs=4, device=device)
        result = sdnet.evaluate(tmp_path / device, data, device=device)
        found[device] = result["rating"]["all"]["mse"], result["ranking"]["ndcg@100"]
    assert found["cuda"][0] == pytest.approx(found["cpu"][0], rel=0.005)
    assert found["cuda"][1] == pytest.approx(found["cpu"][1], rel=0.03)


def test_the_ranker_learns_the_same_from_a_sequence_network(long_histories, tmp_path):
    for device in DEVICES:
        sdnet.train(
            long_histories, tmp_path / device, device=device, heads="preference", ranking_target="next", **EXACT
        )
    fit = sdnet.info(tmp_path / "cuda")["training"]["preference"]
    assert "sequence-network" in fit["history"][0]["choices"]["input_worth"]
    # The network's rounding changes some of the teacher's candidates, so a few scores move more than the rest.
    expected, found = (unclipped(tmp_path / device, "preference") for device in DEVICES)
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected - expected.mean())


def test_the_rankers_optional_terms_match(dataset, tmp_path):
    settings = EXACT | {"heads": "preference", "id_dropout": 0.2, "user_dropout": 0.2, "final_fit": True}
    settings |= {"preference_gan_weight": 0.01, "preference_orthogonality_weight": 0.01}
    for device in DEVICES:
        sdnet.train(dataset, tmp_path / device, device=device, **settings)
    assert_same_model(tmp_path / "cuda", tmp_path / "cpu")


@pytest.mark.parametrize("first_device", DEVICES)
def test_a_killed_run_resumes_on_a_gpu(dataset, tmp_path, first_device):
    settings = EXACT | {"log_steps": 1, "checkpoint_seconds": 0}
    sdnet.train(dataset, tmp_path / "straight", device="cpu", **EXACT)
    with kill_at(100), pytest.raises(Killed):
        sdnet.train(dataset, tmp_path / "killed", device=first_device, **settings)
    sdnet.train(dataset, tmp_path / "killed", device="cuda", **EXACT)
    assert_same_model(tmp_path / "killed", tmp_path / "straight")


@pytest.mark.parametrize(
    "settings",
    [EXACT, RANKERS["hybrid"], RANKERS["ctr"], SEQUENCE_RANKERS["sasrec"] | {"epochs": 2}],
    ids=["sdnet", "hybrid", "ctr", "sasrec"],
)
def test_an_update_matches_the_cpus(planted, tmp_path, settings):
    rows = planted[0].append_column("time", [1e9 + 3600.0 * np.arange(len(planted[0]))])
    today = dataset_of(tmp_path / "today", rows, planted[1])
    sdnet.train(dataset_of(tmp_path / "old", rows[:2400], planted[1]), tmp_path / "first", device="cpu", **settings)
    for device in DEVICES:
        sdnet.update(tmp_path / "first", today, tmp_path / device, device=device, precision="fp32")
    assert_same_model(tmp_path / "cuda", tmp_path / "cpu")


def test_a_gpus_model_is_served_and_evaluated_on_either_device(dataset, tmp_path):
    sdnet.train(dataset, tmp_path, device="cuda", **EXACT)
    assert sdnet.evaluate(tmp_path, dataset, device="cuda") == sdnet.evaluate(tmp_path, dataset, device="cpu")
