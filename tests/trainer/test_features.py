"""The feature stage: the store, topics, and the means of reviews' vectors."""

import numpy as np
import pytest
from scipy import sparse

import sdnet
from sdnet_core.formats.dataset import Dataset
from sdnet_core.lists import documents
from sdnet_core.storage.location import Location
from tests.support.recipes import CPU
from trainer.engine.runtime import Runtime
from trainer.features import reviews, store
from trainer.features.settings import TextSettings
from trainer.features.stage import TextFeatures
from trainer.features.store import FeatureStore
from trainer.features.topics import Topics, leading_directions, term_frequencies, tf_idf


def store_of(dataset, folder=None, runtime=CPU):
    return FeatureStore(folder and Location.of(folder), Dataset.open(dataset), runtime)


def features(dataset, folder=None, splits=("train",), **settings):
    return TextFeatures(store_of(dataset, folder), TextSettings(**settings), splits, topics=12)


def test_a_feature_is_computed_once_and_resumes(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_MOST_BYTES_IN_MEMORY", 8)
    events, asked = [], []
    stored = store_of(dataset, tmp_path, Runtime(CPU.device, events.append))

    def squares(rows, fail_at=None):
        if rows.start == fail_at:
            raise KeyboardInterrupt
        asked.append(rows.start)
        return {"dense": np.array(rows) ** 2, "sparse": sparse.csr_array(np.eye(10)[rows])}

    with pytest.raises(KeyboardInterrupt):
        stored.by_rows("squares", np.arange(3), 10, 4, lambda rows: squares(rows, 8))
    for _ in range(2):
        found = stored.by_rows("squares", np.arange(3), 10, 4, squares)
        assert found["dense"].tolist() == [n * n for n in range(10)] and (found["sparse"].toarray() == np.eye(10)).all()
    assert asked == [0, 4, 8] and [(event.step, event.steps) for event in events] == [(1, 3), (2, 3), (3, 3)]
    stored.by_rows("squares", np.arange(1, 4), 10, 4, squares)
    assert asked == [0, 4, 8] * 2


def test_a_damaged_feature_is_named(dataset, tmp_path):
    stored = store_of(dataset, tmp_path)
    stored.get("ones", None, lambda: {"ones": np.ones(100)})
    (file,) = tmp_path.rglob("*.npz")
    file.write_bytes(file.read_bytes().replace(np.float64(1).tobytes(), np.float64(2).tobytes(), 1))
    with pytest.raises(sdnet.SDNetError, match="is corrupt"):
        stored.get("ones", None, dict)


def test_leading_directions_are_the_singular_vectors():
    random = np.random.default_rng(0)
    rows = (random.normal(size=(60, 4)) * [8, 4, 2, 1] @ random.normal(size=(4, 30))).astype(np.float32)
    rows[:, 7] = 0
    expected = np.linalg.svd(rows)[2][:4].T
    for matrix in (rows, sparse.csr_array(rows)):
        found = leading_directions(matrix, 6, seed=0)
        np.testing.assert_allclose(np.abs(found[:, :4].T @ expected), np.eye(4), atol=1e-3)
        assert not found[:, 4:].any()


def test_tf_idf_keeps_the_heaviest_words():
    counts = np.array([[9, 9, 1, 3, 0, 1], [0, 0, 0, 0, 2, 0], [0] * 6], np.float32)
    found = tf_idf(term_frequencies(sparse.csr_array(counts)), np.array([1, 1, 1, 1, 1, 3.0]), 2).toarray()
    first = np.array([0, 0, 0, 1 + np.log(3), 0, 3])
    np.testing.assert_allclose(found, [first / np.linalg.norm(first), np.eye(6)[4], np.zeros(6)], rtol=1e-6)


def test_topics_bring_the_words_of_a_subject_together():
    random, subject = np.random.default_rng(0), np.arange(200) % 2
    counts = ((np.arange(20) % 2 == subject[:, None]) & (random.random((200, 20)) < 0.5)).astype(np.float32)
    topics = Topics.fit(sparse.csr_array(counts), 2, seed=0)
    word, same, other = topics.place(sparse.csr_array(np.eye(20, dtype=np.float32)[[19, 17, 18]]))
    assert word @ same > 0.95 and abs(word @ other) < 0.1


# Taking reviews off a float16 mean enlarges its rounding error.
@pytest.mark.parametrize(("left_out_share", "atol"), [(0, 1e-3), (0.7, 2e-3)])
def test_review_means_match_a_dense_reference(dataset, tmp_path, monkeypatch, left_out_share, atol):
    monkeypatch.setattr(reviews, "_SUMMED_VALUES", 5 * 64)
    text, rows = features(dataset, tmp_path), Dataset.open(dataset).read_table("train")
    counts = np.stack([np.bincount(own[:256], minlength=len(text.topics.idf)) for own in rows["tokens"].to_pylist()])
    vectors = np.where(counts, 1 + np.log(counts.clip(min=1)), 0)[:, 2:] @ text.topics.words[2:, :5]
    has_words = vectors.any(1)
    vectors = vectors[has_words] / np.linalg.norm(vectors[has_words], axis=1, keepdims=True)
    is_left_out = np.random.default_rng(0).random(len(rows)) < left_out_share
    without = tuple(rows[side].to_numpy()[is_left_out] for side in ("user", "item")) if left_out_share else None
    for side in ("user", "item"):
        means, found = text.review_means(f"{side}s", 5, without)
        owners = np.where(is_left_out, -1, rows[side].to_numpy())[has_words] == np.arange(len(means))[:, None]
        assert (found == owners.sum(1)).all() and not means[found == 0].any()
        np.testing.assert_allclose(means, owners @ (vectors - vectors.mean(0)) / found.clip(min=1)[:, None], atol=atol)


def test_the_controls(dataset):
    real, shuffled = (features(dataset, shuffle_reviews=flag).review_means("items", 12) for flag in (False, True))
    assert np.linalg.norm(shuffled.means.astype(float)) < 0.9 * np.linalg.norm(real.means.astype(float))
    silent = features(dataset, teacher="none")
    assert not silent.review_means("items", 12).counts.any() and not silent.document_topics()[0].any()


def test_an_items_own_text_is_placed_as_a_new_items_is(implicit_dataset):
    text, counts = features(implicit_dataset), documents(Dataset.open(implicit_dataset)).whole()
    np.testing.assert_allclose(text.own_topics(8), text.topics.place(term_frequencies(counts), 8), atol=1e-3)
    rows, idf = text.own_words()
    assert rows.nnz and not (rows - tf_idf(term_frequencies(counts), idf, 128)).nnz
