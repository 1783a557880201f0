"""The text features of one fit. Each is computed when it is first asked for, and is then read from the store."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from sdnet_core.draws import uniform
from sdnet_core.formats.content import item_text
from sdnet_core.formats.model import Side
from sdnet_core.lists import Matrix, documents
from trainer.features.encoder import TextEncoder
from trainer.features.reviews import Means, Pairs, ReviewChunk, Reviews, ReviewVectors, find
from trainer.features.row_vectors import CHUNK_TEXTS, RowVectors, source_key, texts_by_span
from trainer.features.settings import TextSettings
from trainer.features.store import Arrays, FeatureStore
from trainer.features.text import grouping, inverse_frequency, word_counts
from trainer.features.topics import Components, Floats, Topics, centred, mean_direction, term_frequencies, tf_idf

TOPICS = 256
MOST_WORDS = 128
_SAMPLED_ITEMS, _SAMPLED_REVIEWS, _SAMPLED_VECTORS = 1 << 15, 1 << 18, 1 << 14
_CHUNK_ITEMS, _LEAST_REVIEWS_AN_ITEM = 1 << 17, 8


class ItemWords(NamedTuple):
    rows: Matrix
    """Items x words, TF-IDF at length 1."""
    idf: Floats
    """`tf_idf(term_frequencies(counts), idf, MOST_WORDS)` gives the row of a new item."""


class TextFeatures:
    """Every worker must ask for the same features in the same order, and each gets the same arrays."""

    def __init__(
        self, store: FeatureStore, settings: TextSettings, splits: Sequence[str], topics: int = TOPICS
    ) -> None:
        self._store, self._settings, self._width = store, settings, topics
        self.reviews, self.encoder = Reviews(store, settings, splits), TextEncoder(settings, store.runtime.device)
        manifest = store.dataset.manifest
        self._items, self._words = manifest.rows("items"), manifest.rows("vocabulary")
        self.has_item_text = settings.reads_text and manifest.described > 0
        self.has_review_words = settings.reads_text and not settings.vectors and manifest.reviewed > 0
        self.has_reviews = self.has_review_words or bool(settings.vectors)
        has_held_out = store.dataset.gives_held_out_text(splits) and settings.reads_text
        held_out = store.dataset.iter_table("held_out_documents", ["tokens"]) if has_held_out else ()
        self._own_text_key = [self.has_item_text, any(len(pc.list_flatten(part["tokens"])) for part in held_out)]

    @functools.cached_property
    def topics(self) -> Topics:
        """Fitted on a sample of items. An item's document is its own text and its reviews."""

        def compute() -> Arrays:
            sample = np.sort(np.argsort(uniform(np.arange(self._items), "topics"), kind="stable")[:_SAMPLED_ITEMS])
            return Topics.fit(self.item_frequencies(sample), self._width, self._settings.seed)._asdict()

        key = [self.reviews.key, self._own_text_key, self._width, self._settings.seed]
        return Topics(**self._store.get("topics", key, compute))

    @functools.cached_property
    def row_vectors(self) -> RowVectors:
        """For `teacher=encoder` and `teacher=vectors`."""
        return RowVectors(self.reviews, self._settings, self.encoder)

    @functools.cached_property
    def components(self) -> Components:
        """Of `row_vectors`, fitted on a sample."""

        def compute() -> Arrays:
            taken = (vectors.take(chunk.row) for chunk in self.reviews.chunks(_SAMPLED_VECTORS))
            sample = np.concatenate([values[has_vector] for values, has_vector in taken])
            return Components.fit(sample, self._width, self._settings.seed)._asdict()

        vectors = self.row_vectors
        key = [self.reviews.key, vectors.key, self._width, self._settings.seed]
        return Components(**self._store.get("components", key, compute))

    def own_words(self) -> ItemWords:
        """Of each item's own text."""

        def compute() -> Arrays:
            frequencies = self._own_frequencies(np.arange(self._items))
            idf = inverse_frequency(frequencies).astype(np.float32)
            return {"rows": tf_idf(frequencies, idf, MOST_WORDS), "idf": idf}

        return ItemWords(**self._store.get("item-words", self._own_text_key, compute))

    def own_topics(self, width: int) -> NDArray[np.float16]:
        """[items, width]: the topics of each item's own text, at length 1, or zeros if it has none."""

        def compute(items: range) -> Arrays:
            return {"topics": topics.place(self._own_frequencies(np.asarray(items)), width).astype(np.float16)}

        topics = self.topics
        key = [self._own_text_key, topics.words, width]
        return np.asarray(self._store.by_rows("item-topics", key, self._items, _CHUNK_ITEMS, compute)["topics"])

    def document_topics(self) -> tuple[NDArray[np.float16], Floats]:
        """[items, topics], from each item's own text and its reviews, `centred`; and the centre that was taken off."""

        def compute(items: range) -> Arrays:
            return {"topics": topics.place(self.item_frequencies(np.asarray(items))).astype(np.float16)}

        topics = self.topics
        key = [self.reviews.key, self._own_text_key, topics.words]
        rows = self._store.by_rows("document-topics", key, self._items, _CHUNK_ITEMS, compute)["topics"]
        centre = mean_direction(rows[:: 1 + self._items // _SAMPLED_VECTORS])
        for chunk in np.array_split(rows, 1 + self._items // _SAMPLED_VECTORS):
            chunk[:] = centred(chunk, centre)
        return rows, centre

    def own_encodings(self) -> NDArray[np.float16] | None:
        """[items, size]: the encoder's vector of each item's own text, or None without an encoder or such text."""
        if self._settings.teacher != "encoder" or not self.has_item_text:
            return None

        dataset, parts = self._store.dataset, self._store.dataset.manifest.tables["items"]

        def read_part(number: int) -> pa.ChunkedArray:
            if dataset.manifest.is_format_1:  # it keeps no raw text but titles
                return dataset.read_part(parts[number], ["title"])["title"]
            return item_text(dataset, number, self.reviews.splits)

        def compute(spans: list[range]) -> Iterator[Arrays]:
            return ({"vectors": self.encoder.encode(texts)} for texts in texts_by_span(parts, read_part, spans))

        key = [source_key(self._store, self._settings), self._own_text_key]
        return np.asarray(self._store.chunks("item-vectors", key, self._items, CHUNK_TEXTS, compute).whole()["vectors"])

    def review_vectors(self, width: int) -> ReviewVectors:
        """Each review's first topics, or principal components if it comes as a vector. Their mean is about 0."""
        width = min(width, self._width)
        if not self.has_reviews or not width:
            return ReviewVectors("topics", None, width, functools.partial(_no_vectors, width))
        if self._settings.reads_vectors:
            vectors, components = self.row_vectors, self.components

            def components_of(chunk: ReviewChunk) -> tuple[Floats, NDArray[np.bool_]]:
                values, has_vector = vectors.take(chunk.row)
                return components.place(values, width) * has_vector[:, None], has_vector

            return ReviewVectors("components", [vectors.key, components], width, components_of)
        topics = Topics(self.topics.idf, np.ascontiguousarray(self.topics.words[:, :width]))

        def topics_of(chunk: ReviewChunk, centre: Floats | float = 0.0) -> tuple[Floats, NDArray[np.bool_]]:
            values = topics.place(term_frequencies(word_counts(chunk.tokens, self._words)))
            has_words = np.asarray(values.any(1))
            return (values - centre) * has_words[:, None], has_words

        sample, has_words = topics_of(next(self.reviews.chunks(_SAMPLED_VECTORS)))
        centre = (sample.sum(0, dtype=np.float64) / max(1, int(has_words.sum()))).astype(np.float32)
        return ReviewVectors("topics", topics.words, width, functools.partial(topics_of, centre=centre))

    def review_means(self, side: Side, width: int, without: Pairs | None = None) -> Means:
        """For each user or item, the mean of `review_vectors` over its reviews, less those of the pairs `without`."""
        return self.reviews.means(side, self.review_vectors(width), without)

    def item_frequencies(self, items: NDArray[np.int64]) -> Matrix:
        """Items x words: the documents of these ascending items, which are their own text and their reviews."""
        return self._own_frequencies(items) + self._review_frequencies(items)

    def _own_frequencies(self, items: NDArray[np.int64]) -> Matrix:
        if not self.has_item_text:
            return Matrix((len(items), self._words), dtype=np.float32)
        return term_frequencies(documents(self._store.dataset, self.reviews.splits).take(items))

    def _review_frequencies(self, items: NDArray[np.int64]) -> Matrix:
        """Items x words, for these ascending items, each from its share of a sample of the reviews."""
        most, seen = max(_LEAST_REVIEWS_AN_ITEM, _SAMPLED_REVIEWS // len(items)), np.zeros(len(items) + 1, np.int64)
        owners, rows = [np.zeros(0, np.int64)], [Matrix((0, self._words), dtype=np.float32)]
        for chunk in self.reviews.chunks() if self.has_review_words else ():
            places = find(items, chunk.item.astype(np.int64))
            is_taken = (places >= 0) & (seen[places] + _occurrences(places) < most)
            np.add.at(seen, places, 1)
            owners.append(places[is_taken])
            rows.append(term_frequencies(word_counts(chunk.tokens.filter(is_taken), self._words)))
        return grouping(np.concatenate(owners), len(items)) @ sparse.vstack(rows, "csr")


def _no_vectors(width: int, chunk: ReviewChunk) -> tuple[Floats, NDArray[np.bool_]]:
    return np.zeros((len(chunk.row), width), np.float32), np.zeros(len(chunk.row), bool)


def _occurrences(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many times each value has come before."""
    order, before = np.argsort(values, kind="stable"), np.empty_like(values)
    before[order] = np.arange(len(values)) - values[order].searchsorted(values[order])
    return before
