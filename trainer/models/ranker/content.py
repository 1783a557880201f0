"""The teacher's inputs that come from what items are: their text, attributes, vectors and reviews."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sdnet_core.formats.content import item_vectors, read_attributes
from sdnet_core.lists import Matrix, unit_rows, with_values
from sdnet_core.process.memory import release_free_memory
from trainer.data.event_log import Floats
from trainer.engine.job import Job
from trainer.features.neighbours import vector_neighbours, word_neighbours
from trainer.features.reviews import Pairs
from trainer.features.stage import TextFeatures
from trainer.features.text import inverse_frequency
from trainer.features.topics import Components, centred, leading_directions, unit
from trainer.kernels.candidate_features import candidate_products
from trainer.models.ranker.inputs import (
    Input,
    InputResult,
    Inputs,
    Query,
    list_input,
    sparse_input,
    vector_input,
)
from trainer.models.ranker.settings import RankerSettings
from trainer.models.sdnet.handover import teacher_item_means

_LARGE_ITEMS, _LARGE_USERS = 1 << 17, 1 << 19  # past these, vectors are narrower, to bound a worker's memory
_WIDTH, _NARROW_WIDTH = 128, 32
_MOST_NEIGHBOURS, _LEAST_NEIGHBOURS, _NEIGHBOUR_ENTRIES = 64, 16, 1 << 23
_SAMPLED_VECTORS = 16_384


class ItemContent:
    """Every worker must use it alike, since the feature store shares the work among them."""

    def __init__(self, job: Job[RankerSettings]) -> None:
        self._job, manifest, settings = job, job.dataset.manifest, job.settings
        self._left_out, items = settings.left_out_inputs, manifest.rows("items")
        self.width = min(settings.preference_topics, _WIDTH if items <= _LARGE_ITEMS else _NARROW_WIDTH)
        self._neighbours = int(np.clip(_NEIGHBOUR_ENTRIES // items, _LEAST_NEIGHBOURS, _MOST_NEIGHBOURS))
        self.text = TextFeatures(job.features, settings, job.splits, topics=settings.preference_topics)
        self.has_item_text = self.text.has_item_text and "item-text" not in self._left_out
        self.has_reviews = self.text.has_reviews and "review-topics" not in self._left_out

    @functools.cached_property
    def vectors(self) -> list[tuple[str, Floats]]:
        """Each kind of dense description of an item that does not come from its reviews, centred and at length 1."""
        found, blocks = [], self._job.dataset.manifest.vector_blocks
        if self.has_item_text:
            found.append(("item-text", centred(self.text.own_topics(self.width))))
        if "encoder" not in self._left_out and (encoded := self.text.own_encodings()) is not None:
            found.append(("encoder", self._components([lambda: (encoded, encoded.any(1))])))
        for block in blocks if "item-vectors" not in self._left_out else ():
            parts = range(len(self._job.dataset.manifest.tables["items"]))
            readers = [functools.partial(item_vectors, self._job.dataset, block, number) for number in parts]
            found.append(("item-vectors", self._components(readers)))
        return found

    @functools.cached_property
    def fixed_inputs(self) -> Inputs:
        """Those that no interaction enters, so every fold shares them."""
        inputs: Inputs = [(name, vector_input(vectors)) for name, vectors in self.vectors]
        inputs += [(name, self._nearest(vectors)) for name, vectors in self.vectors if name != "item-text"]
        if self.has_item_text:
            words = self.text.own_words().rows
            nearest = self._stored("word-neighbours", words, lambda: word_neighbours(words, self._neighbours))
            inputs += [("item-text", sparse_input(words)), ("item-text", list_input(_sharpened(nearest, 2)))]
        if self._job.dataset.manifest.attributed and "attributes" not in self._left_out:
            inputs += [("attributes", own) for own in _attribute_inputs(read_attributes(self._job.dataset))]
        return inputs

    def review_inputs(self, without: Pairs | None) -> Inputs:
        """The reviews of a fold's held-out pairs are left out, since each would give its own item away."""
        job, inputs = self._job, Inputs()
        if self.has_reviews:
            items = self._review_topics(without)
            width = self.width if job.dataset.manifest.rows("users") <= _LARGE_USERS else min(self.width, 32)
            leading = items if width >= items.shape[1] else unit(items[:, :width])
            users = _user_input(self.text.review_means("users", width, without).means, leading)
            inputs += [("review-topics", own) for own in (vector_input(items), self._nearest(items), users)]
        release_free_memory()
        if "review-cnn" not in self._left_out and (features := teacher_item_means(job, self.text.reviews, without)):
            inputs.append(("review-cnn", vector_input(centred(features.means))))
        return inputs

    def blocks(self, without: Pairs | None = None) -> list[Floats]:
        """Every dense description of the items, their reviews' included."""
        return [vectors for _, vectors in self.vectors] + ([self._review_topics(without)] if self.has_reviews else [])

    def _review_topics(self, without: Pairs | None) -> Floats:
        return centred(self.text.review_means("items", self.width, without).means)

    def _nearest(self, vectors: Floats) -> Input:
        seed = self._job.settings.seed
        nearest = self._stored("vector-neighbours", vectors, lambda: vector_neighbours(vectors, self._neighbours, seed))
        return list_input(_sharpened(nearest, 3))

    def _stored(self, name: str, source: Any, compute: Callable[[], Matrix]) -> Matrix:
        key = [source, self._neighbours, self._job.settings.seed]
        return self._job.features.get(name, key, lambda: {"lists": compute()})["lists"]

    def _components(self, parts: list[Any]) -> Floats:
        """The principal components of vectors of any width. Each of `parts` reads some, and says which are given."""
        step = 1 + self._job.dataset.manifest.rows("items") // _SAMPLED_VECTORS
        sample = np.concatenate([values[is_given][::step] for values, is_given in (read() for read in parts)])
        basis = Components.fit(sample.astype(np.float32), min(self.width, sample.shape[1]), self._job.settings.seed)
        placed = [basis.place(values) * is_given[:, None] for values, is_given in (read() for read in parts)]
        return unit(np.concatenate(placed))


def principal_components(blocks: list[Floats], count: int, seed: int) -> Floats:
    """[items, count], of the blocks side by side, at length 1. An item that is in none has zeros."""
    sample = np.hstack([block[:: 1 + len(block) // _SAMPLED_VECTORS] for block in blocks])
    directions = np.split(leading_directions(sample, count, seed), np.cumsum([block.shape[1] for block in blocks[:-1]]))
    return unit(functools.reduce(np.add, map(np.matmul, blocks, directions)))


def _sharpened(cosines: Matrix, power: int) -> Matrix:
    """On one scale for every kind of neighbour: an item's nearest has 1.5 on average."""
    lists = with_values(cosines, cosines.data**power)
    nearest = np.maximum.reduceat(lists.data, lists.indptr[:-1][np.diff(lists.indptr) > 0]) if lists.nnz else np.ones(1)
    return with_values(lists, lists.data * (1.5 / nearest.mean()))


def _user_input(users: NDArray[np.float16], items: Floats) -> Input:
    """The cosine between what the user writes about and what is written about the candidate."""

    def apply(query: Query) -> InputResult:
        own = unit(users[query.histories.users])[:, None]
        return InputResult(lambda candidates: candidate_products(own, items, candidates))

    return apply


def _attribute_inputs(attributes: pa.Table) -> list[Input]:
    category, brand, others = (attributes[name].combine_chunks() for name in ("category", "brand", "attributes"))
    pairs = others.cast(pa.list_(pa.struct([("key", pa.string()), ("value", pa.string())])))
    labels = [
        (pc.list_parent_indices(category), category.flatten()),
        (pc.indices_nonzero(brand.is_valid()), brand.drop_null()),
        (pc.list_parent_indices(pairs), pc.binary_join_element_wise(*pairs.flatten().flatten(), "=")),
    ]
    inputs = [sparse_input(_label_rows(*own, len(attributes))) for own in labels if len(own[1])]
    prices = attributes["price"].to_numpy()
    if (has_price := np.isfinite(prices)).any():  # as an angle, so that a cosine says how alike two prices are
        angles = np.pi * np.sort(prices[has_price]).searchsorted(prices) / has_price.sum()
        inputs.append(vector_input(np.column_stack([np.cos(angles), np.sin(angles)]) * has_price[:, None]))
    return inputs


def _label_rows(items: pa.Array, labels: pa.Array, count: int) -> Matrix:
    """Items x labels at length 1, where a rare label weighs more."""
    coded = labels.dictionary_encode(null_encoding="encode")
    places = items.to_numpy().astype(np.int32), coded.indices.to_numpy()
    rows = Matrix((np.ones(len(items), np.float32), places), (count, len(coded.dictionary)))
    return unit_rows(with_values(rows, inverse_frequency(rows)[rows.indices]))
