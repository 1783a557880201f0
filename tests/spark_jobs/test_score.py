import functools
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sdnet
from sdnet_core.storage.location import Location
from spark_jobs.score import blocks, job, request
from tests.support import SMALL_PREFERENCE, dataset_of, known_items, score_rows, unclipped, with_column
from tests.support.faults import Killed, kill_at
from tests.support.shop import ITEMS, USERS, write_shop


@pytest.fixture
def score(spark, model, tmp_path):
    def run(source=model, out=tmp_path / "scores", **options):
        sdnet.score(source, out, spark=spark, **{"overwrite": True, "block_users": 250} | options)
        return pd.read_parquet(out)

    return run


@pytest.fixture(scope="module")
def tied(planted, tmp_path_factory):
    """A dataset and a model in which a third of the items have one score."""
    rows, words = planted
    folder = tmp_path_factory.mktemp("tied")
    parts = np.where(rows["item"].to_numpy() % 3 == 0, "test", rows["part"])
    dataset_of(folder / "dataset", with_column(rows, "part", parts), words, part_rows=50)
    sdnet.train(folder / "dataset", folder / "model", model="bias", device="cpu")
    return folder / "dataset", folder / "model"


def test_top_k_equals_brute_force_over_all_pairs_ties_included(score, tied):
    dataset, model = tied
    every = score(model, all_pairs=True).sort_values(["user_id", "item_id"], ignore_index=True)
    np.testing.assert_allclose(every["score"], unclipped(model).ravel(), atol=1e-5)
    is_known = known_items(dataset)
    ranked = every[~is_known.ravel()].sort_values(["user_id", "score", "item_id"], ascending=[True, False, True])
    expected = ranked.groupby("user_id").head(60).reset_index(drop=True)
    assert expected.duplicated(["user_id", "score"]).mean() > 0.1
    found = score(model, top_k=60)
    pd.testing.assert_frame_equal(found.drop(columns="rank"), expected)
    assert found["rank"].tolist() == list(range(1, 61)) * len(is_known)


def test_scores_equal_python_and_open_in_spark(score, spark, model, tmp_path):
    users = score(top_k=3)["user_id"].unique().tolist()
    assert pq.read_table(tmp_path / "scores") == sdnet.load(model).recommend(users, 3)
    assert sorted(map(tuple, spark.read.parquet(str(tmp_path / "scores")).collect())) == score_rows(tmp_path / "scores")
    assert sdnet.info(tmp_path / "scores")["rows"] == 3 * sdnet.info(model)["users"]


def test_all_pairs_announces_confirms_and_filters(score, model, monkeypatch, capsys, tmp_path):
    scores = unclipped(model)
    monkeypatch.setattr(request, "UNCONFIRMED_PAIRS", 1000)
    with pytest.raises(sdnet.SDNetError, match="--yes"):
        score(all_pairs=True)
    assert f"{scores.size:,} rows, about" in capsys.readouterr().err
    assert not (tmp_path / "scores").exists()
    assert len(score(all_pairs=True, yes=True, min_score=4.5)) == (scores >= 4.5).sum() > 0
    assert score(all_pairs=True, yes=True, min_score=9).empty


@pytest.mark.parametrize("name", ["pairs.csv", "pairs.tsv", "pairs.jsonl", "pairs.parquet"])
def test_pairs_keep_every_row_and_flag_unknown_ids(score, model, tmp_path, name):
    pairs = [("A000000007", "B000000003")] * 2 + [("007", "B000000003"), ("A000000500", "NA"), ('a,"b"', "null")]
    frame, path = pd.DataFrame(pairs, columns=["user_id", "item_id"]).assign(other=1).iloc[:, ::-1], tmp_path / name
    if name.endswith("sv"):
        frame.to_csv(path, index=False, sep="," if name.endswith("csv") else "\t", encoding="utf-8-sig")
    else:
        frame.to_parquet(path) if name.endswith("parquet") else frame.to_json(path, orient="records", lines=True)
    found = score(pairs=path)
    assert list(zip(found["user_id"], found["item_id"], strict=True)) == sorted(pairs)
    assert found["unknown_user"].tolist() == [True, False, False, False, True]
    assert found["unknown_item"].tolist() == [False, False, False, True, True]
    np.testing.assert_array_equal(found["score"], sdnet.load(model).predict(found["user_id"], found["item_id"]))
    assert sdnet.info(tmp_path / "scores")["unknown"] == 3


def test_pairs_in_several_blocks_are_sorted_and_equal_pythons(score, spark, model, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_PAIRS", 500)
    drawn = np.random.default_rng(0).integers(60, size=(2000, 2))
    pairs = sorted([(f"A{user:09d}", f"B{item:09d}") for user, item in drawn] + [("é", "z"), ("z", "é"), ("z", "Z")])
    frame, files = pd.DataFrame(pairs, columns=["user_id", "item_id"]), []
    for partitions in (1, 3):
        found = score(
            pairs=spark.createDataFrame(pa.Table.from_pandas(frame[::-1], preserve_index=False)).repartition(partitions)
        )
        assert list(zip(found["user_id"], found["item_id"], strict=True)) == pairs
        np.testing.assert_array_equal(found["score"], sdnet.load(model).predict(frame["user_id"], frame["item_id"]))
        files.append([pq.read_metadata(file).num_rows for file in sorted(tmp_path.glob("scores/*.parquet"))])
    assert files[0] == files[1] and len(files[0]) == 5 and max(files[0]) < 600  # a resumed job counts on equal blocks


def test_pairs_with_a_blank_id_or_no_rows(score, spark, tmp_path):
    (path := tmp_path / "pairs.csv").write_text("user_id,item_id\n,B000000003\nA000000001,B000000003\n")
    with pytest.raises(sdnet.SDNetError, match=r"1 of 2 rows.*no user"):
        score(pairs=path)
    path.write_text("user_id,item_id\n")
    assert list(score(pairs=path)) == ["user_id", "item_id", "score", "unknown_user", "unknown_item"]
    assert score(pairs=spark.sql("select 'u' as user_id, 'i' as item_id").limit(0)).empty


def test_pairs_as_a_spreadsheet_saves_them(score, tmp_path):
    (path := tmp_path / "pairs.csv").write_bytes(
        b'\xef\xbb\xbfUser_ID ; item_id\r\n;\r\n\r\n 007 ; B1\r\n" a\nb";NA\r\n'
    )
    assert score(pairs=path)[["user_id", "item_id"]].values.tolist() == [[" a\nb", "NA"], ["007", "B1"]]


def test_listed_users(score, model, tmp_path):
    (path := tmp_path / "users.csv").write_text("user_id\nA000000400\nnobody\nA000000002\nA000000400\n")
    score(top_k=4, users=path)
    assert pq.read_table(tmp_path / "scores") == sdnet.load(model).recommend(["A000000002", "A000000400", "nobody"], 4)


@pytest.mark.parametrize("mode", [{"top_k": 5}, {"all_pairs": True, "by": "preference"}])
def test_filters_in_spark_equal_those_in_python(score, model, tmp_path, mode):
    scorer, items = sdnet.load(model), [f"B{n:09d}" for n in range(150)]
    users = scorer.users.ids(np.arange(scorer.users.count))
    filters = {"allow": [*items[::2], "nothing"], "block": items[::3], "min_rating": 3.9}
    filters["seen"] = scorer.recommend(users, 2, **filters).select(["user_id", "item_id"])
    (tmp_path / "allow.csv").write_text("\n".join(["asin", *filters["allow"]]))
    score(**mode | filters | {"allow": tmp_path / "allow.csv", "block": pd.DataFrame({"item": filters["block"]})})
    found = (
        [scorer.recommend(users, 5, **filters)] if "top_k" in mode else scorer.all_pairs(users, "preference", **filters)
    )
    expected = sorted(tuple(row.values()) for table in found for row in table.to_pylist())
    assert score_rows(tmp_path / "scores") == expected and len(expected) > 100


RULES = {"where": ["price<30"], "cap": {"brand": 1}, "boost": "category=Food:0.3", "diversity": 0.3}


def test_candidates_and_rules_in_spark_equal_those_in_python(score, shop, spark, tmp_path):
    random = np.random.default_rng(0)
    candidates, seen = (
        pa.table({"user_id": random.choice([*USERS[5:], "zed"], 3000), "item_id": random.choice([*ITEMS, "new"], 3000)})
        for _ in range(2)
    )
    options, scorer = RULES | {"candidates": candidates, "seen": seen}, sdnet.load(shop.path)
    expected = scorer.recommend([*USERS[5:], "zed"], 4, **options)
    score(shop.path, top_k=4, block_users=30, **options)
    assert pq.read_table(tmp_path / "scores") == expected and len(expected) == 4 * 66
    version = sdnet.info(shop.path)["fingerprint"]
    assert sdnet.info(tmp_path / "scores")["model"] == scorer.version == version
    assert pq.read_metadata(tmp_path / "scores/part-000001.parquet").metadata[b"sdnet.model"] == version.encode()
    frame = sdnet.score_frame(shop.path, spark, top_k=4, block_users=30, **options)
    assert frame.toArrow().sort_by([("user_id", "ascending"), ("rank", "ascending")]).to_pylist() == [
        row | {"model": version} for row in expected.to_pylist()
    ]


def test_lists_for_items_in_spark_equal_those_in_python(score, shop, tmp_path):
    scorer, some = sdnet.load(shop.path), pd.DataFrame({"item_id": ["new", *ITEMS[2:90:3]]})
    for options, expected in [
        ({"similar": 3, "block": some, **RULES}, scorer.similar(ITEMS, 3, block=some, **RULES)),
        ({"next_items": 3, "items": some}, scorer.next_items(some[1:], 3)),
        ({"best_users": 3, "users": pa.table({"user_id": USERS[::2]})}, scorer.best_users(ITEMS, 3, users=USERS[::2])),
    ]:
        score(shop.path, block_users=100, **options)
        assert pq.read_table(tmp_path / "scores") == expected


def test_held_out_scores_equal_pythons(score, model, tmp_path):
    users = score(top_k=3, held_out=True)["user_id"].unique().tolist()
    expected = sdnet.load(model, held_out=True).recommend(users, 3)
    assert pq.read_table(tmp_path / "scores") == expected != sdnet.load(model).recommend(users, 3)


def test_a_job_under_way_finishes_with_the_model_that_it_began_with(score, tmp_path, monkeypatch):
    expected, write_blocks = sdnet.load(write_shop(tmp_path / "m").path).recommend(USERS, 3), job._write_blocks

    def overwritten(*arguments):
        write_shop(tmp_path / "m", seed=1)
        return write_blocks(*arguments)

    monkeypatch.setattr(job, "_write_blocks", overwritten)
    score(tmp_path / "m", top_k=3)
    assert pq.read_table(tmp_path / "scores") == expected != sdnet.load(tmp_path / "m").recommend(USERS, 3)


def test_a_table_of_pairs_is_not_pooled_unless_that_is_asked_for(score, shop, tmp_path):
    (path := tmp_path / "own.csv").write_text("user_id,item_id\nu001,i001\nu002,i002\n")
    for name, advice in (("allow", "--candidates"), ("block", "--seen")):
        with pytest.raises(sdnet.SDNetError, match=f"every user. {advice}"):
            score(shop.path, top_k=3, **{name: path})
    assert set(score(shop.path, top_k=3, allow=path, columns="allow:user=")["item_id"]) == {"i001", "i002"}


def test_a_sparse_head_is_scored_in_spark(score, implicit_dataset, tmp_path):
    sdnet.train(implicit_dataset, tmp_path / "model", epochs=1, **SMALL_PREFERENCE)
    found = score(tmp_path / "model", top_k=4)
    best = np.sort(np.where(known_items(implicit_dataset), -np.inf, unclipped(tmp_path / "model", "preference")))[
        :, :-5:-1
    ]
    np.testing.assert_allclose(found["score"], best.ravel(), atol=1e-4)


def test_refusals(score, model, tmp_path):
    (tmp_path / "pairs.csv").write_text("who,item_id\na,b\n")
    pq.write_table(pa.table({"user_id": [1.0], "item_id": ["b"]}), tmp_path / "pairs.parquet")
    for options, message in [
        ({}, "exactly one"),
        ({"top_k": 3, "all_pairs": True}, "exactly one"),
        ({"top_k": 0}, "top_k=0"),
        ({"top_k": 3, "similar": 3}, "exactly one"),
        ({"similar": 3, "min_rating": 4}, "--similar takes no --min-rating"),
        ({"all_pairs": True, "cap": "brand=1"}, "--all-pairs takes no --cap"),
        ({"pairs": tmp_path / "pairs.csv", "min_score": 0}, "--pairs takes no --min-score"),
        ({"top_k": 3, "where": "brand=Acme"}, "No item of this model has"),
        ({"top_k": 3, "yes": "no"}, "True or False"),
        ({"pairs": tmp_path / "missing.csv"}, "no input file"),
        ({"pairs": tmp_path / "pairs.csv"}, "no user column"),
        ({"pairs": tmp_path / "pairs.parquet"}, "floating-point"),
        ({"top_k": 3, "out": model}, "is a model folder"),
        ({"top_k": 3, "out": tmp_path}, "did not write"),
    ]:
        with pytest.raises(sdnet.SDNetError, match=message):
            score(**options)
    score(top_k=1)
    with pytest.raises(sdnet.SDNetError, match="--overwrite"):
        score(top_k=2, overwrite=False)


@pytest.mark.parametrize("listed", [False, True])
def test_a_killed_job_skips_its_finished_blocks(score, tmp_path, capsys, listed):
    (tmp_path / "users.csv").write_text("user_id\n" + "".join(f"A{n:09d}\n" for n in range(650, 0, -1)))
    score = functools.partial(score, users=tmp_path / "users.csv" if listed else None)
    expected, out = score(out=tmp_path / "straight", top_k=3), tmp_path / "scores"
    with kill_at(1), pytest.raises(Killed):  # the driver's first write claims the folder
        score(top_k=3)
    first, second, third = sorted(out.glob("_staging-*/*.json"))
    second.unlink()
    written = {receipt: receipt.with_suffix(".parquet").stat().st_mtime_ns for receipt in (first, third)}
    pd.testing.assert_frame_equal(score(top_k=3, overwrite=False), expected)
    assert "2 of 3 blocks are already scored" in capsys.readouterr().err
    assert all((out / f"{receipt.stem}.parquet").stat().st_mtime_ns == at for receipt, at in written.items())


def test_a_kill_at_any_point_of_an_overwrite_loses_nothing(score, tmp_path):
    out, states = tmp_path / "scores", set()
    expected = score(top_k=2, block_users=400)
    for point in range(100):
        old = score(top_k=1)
        try:
            with kill_at(point):
                score(top_k=2, block_users=400)
            break
        except Killed:
            pass
        if (out / "_manifest.json").exists():
            found = pd.read_parquet(out)
            assert len(found) == sdnet.info(out)["rows"]
            assert found.equals(old) or found.equals(expected)
            states.add(len(found))
        else:  # refused by name, and the new result is whole already
            assert json.loads(Location.of(next(out.glob("_staging-*/_manifest.json"))).read())["kind"] == "scores"
            states.add("moving")
        pd.testing.assert_frame_equal(score(top_k=2, block_users=400), expected)
        assert not list(out.glob("_staging-*"))
    assert states == {len(old), "moving", len(expected)}
