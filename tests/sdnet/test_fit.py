"""`sdnet.fit`: from a table in memory to recommendations."""

import tempfile

import pandas as pd
import pyarrow as pa
import pytest

import sdnet

# Two groups of users, each with six items of its own. A user lacks one of those.
ROWS = [
    {"user": f"u{user}", "item": f"i{user % 2}{item}"}
    for user in range(60)
    for item in range(6)
    if item != user // 2 % 6
]


def test_a_table_gives_a_model_that_knows_every_row_and_leaves_no_files(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = sdnet.fit(pd.DataFrame(ROWS), model="item-knn")
    assert not list(tmp_path.glob("sdnet-*"))
    found = model.recommend([f"u{user}" for user in range(60)], 1)["item_id"].to_pylist()
    assert found == [f"i{user % 2}{user // 2 % 6}" for user in range(60)]


def test_a_folder_keeps_the_model_and_is_not_overwritten_unasked(spark, tmp_path):
    rows = pa.Table.from_pylist(ROWS)
    with pytest.raises(sdnet.SDNetError, match="epoch"):
        sdnet.fit(rows, tmp_path / "out", epoch=3)
    assert not (tmp_path / "out").exists()
    model = sdnet.fit(rows, tmp_path / "out", model="item-knn", prepare={"split": "random"})
    assert sdnet.load(tmp_path / "out/model").recommend(["u1"], 3) == model.recommend(["u1"], 3)
    with pytest.raises(sdnet.SDNetError, match="overwrite"):
        sdnet.fit(rows, tmp_path / "out", model="item-knn")
    assert sdnet.info(tmp_path / "out/dataset")["test"]
    sdnet.fit(rows, tmp_path / "out", model="item-knn", overwrite=True)
    assert not sdnet.info(tmp_path / "out/dataset")["test"]
