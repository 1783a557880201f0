"""Word vectors to start from: random, skip-gram on the training reviews, or the user's own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sdnet_core.errors import SDNetError
from sdnet_core.formats.dataset import PAD_TOKEN
from sdnet_core.lists import matrix_of
from sdnet_core.storage.location import Location
from trainer.data.batches import InteractionLoader
from trainer.engine.events import Message
from trainer.engine.job import Job
from trainer.features.skip_gram import skip_gram
from trainer.features.store import Arrays
from trainer.features.word_vector_file import read_word_vectors

_SPREAD = 0.1
_SKIP_GRAM_REVIEWS = 200_000
_SKIP_GRAM_TOKENS = 5_000_000  # passes are added, up to 10, until they have read this many


def random_words(vocabulary: int, dim: int) -> Tensor:
    words = _SPREAD * torch.randn(vocabulary, dim)
    words[PAD_TOKEN] = 0
    return words


@torch.no_grad()
def start_words(words: Tensor, source: str, job: Job[Any]) -> None:
    """Overwrite the rows of `words` that `source` has a vector for, at the spread of the random ones."""
    if source == "random":
        return
    dim, store = words.shape[1], job.features
    if source == "skip-gram":
        found = store.get("skip-gram", dim, lambda: _skip_gram(job, dim))
    else:
        file = Location.of(source)
        found = store.get("word-vectors", [source, job.runtime.once(file.stamp), dim], lambda: _read(file, job, dim))
    if len(tokens := found["tokens"].tolist()) > 1:
        vectors = torch.from_numpy(found["vectors"] - found["vectors"].mean(0))
        words[tokens] = (_SPREAD * vectors / vectors.std().clamp(min=1e-12)).to(words)
    job.runtime.report(Message(f"Word vectors from {source}: {len(tokens):,} of {len(words):,} words"))


def _skip_gram(job: Job[Any], dim: int) -> Arrays:
    reviews = InteractionLoader(job.dataset, ["train"], job.runtime, 10_000).read(0, _SKIP_GRAM_REVIEWS)["tokens"]
    packed = matrix_of(reviews, None, job.dataset.manifest.rows("vocabulary"))
    if not len(tokens := packed.indices):
        return {"tokens": np.zeros(0, np.int64), "vectors": np.zeros((0, dim), np.float32)}
    passes, seen = min(10, -(-_SKIP_GRAM_TOKENS // len(tokens))), np.flatnonzero(np.bincount(tokens))
    return {"tokens": seen, "vectors": skip_gram(packed.indptr, tokens, dim, passes)[seen]}


def _read(file: Location, job: Job[Any], dim: int) -> Arrays:
    words = job.dataset.read_table("vocabulary")["word"].to_pylist()
    tokens = {word.encode(): token for token, word in enumerate(words) if token != PAD_TOKEN}
    if len(found := read_word_vectors(file, tokens, dim)) < 2:
        raise SDNetError(f"{file} has none of the dataset's words, which are in lower case.")
    return {"tokens": np.array([tokens[word] for word in found]), "vectors": np.stack(list(found.values()))}
