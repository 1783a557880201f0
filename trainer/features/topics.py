"""TF-IDF rows and their topics, by latent semantic analysis. Neither ever sees a rating."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch.nn import functional

from sdnet_core.lists import Matrix, unit_rows, with_values
from trainer.features.text import heaviest_words, inverse_frequency, product, real_words

Floats = NDArray[np.float32]

_POWER_STEPS, _SPARE_DIRECTIONS = 2, 16
_WEAKEST_DIRECTION = 1e-4  # of the strongest; below it, a singular vector is rounding noise


def term_frequencies(counts: Matrix) -> Matrix:
    """From texts x words counts: 1 + log(count) for each real word. An item's document is the sum over its texts."""
    counts = real_words(counts)
    return with_values(counts, 1 + np.log(counts.data.clip(min=1)))


def tf_idf(frequencies: Matrix, idf: NDArray[Any], most_words: int | None = None) -> Matrix:
    """Rows of length 1, each with its `most_words` heaviest words at most."""
    rows = with_values(frequencies, frequencies.data * idf[frequencies.indices])
    return unit_rows(heaviest_words(rows, rows.shape[1] if most_words is None else most_words))


class Topics(NamedTuple):
    idf: Floats
    """[words]"""
    words: Floats
    """[words, topics], strongest topic first: the idf times the right singular vectors of the TF-IDF rows."""

    @classmethod
    def fit(cls, frequencies: Matrix, count: int, seed: int) -> Self:
        """From documents x words term frequencies."""
        frequencies = frequencies[np.diff(frequencies.indptr) > 0]
        idf = inverse_frequency(frequencies).astype(np.float32)
        return cls(idf, idf[:, None] * leading_directions(tf_idf(frequencies, idf), count, seed))

    def place(self, frequencies: Matrix, width: int | None = None) -> Floats:
        """[documents, width]: each one's first topics, at length 1. A document with no known word has zeros."""
        return functional.normalize(product(frequencies, torch.from_numpy(self.words)[:, :width].contiguous())).numpy()


def leading_directions(rows: Matrix | Floats, count: int, seed: int) -> Floats:
    """[columns, count]: the first right singular vectors, by randomized SVD. Those past the rank are zero."""
    directions = np.zeros((rows.shape[1], count), np.float32)
    used = np.flatnonzero(abs(rows).sum(0))
    if not len(used) or not count:
        return directions
    matrix: Any = rows[:, used]
    with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):  # torch calls its CSR tensors beta
        torch.default_generator.manual_seed(seed)
        if sparse.issparse(matrix):
            tensor = torch.sparse_csr_tensor(matrix.indptr, matrix.indices, matrix.data, matrix.shape)
        else:
            tensor = torch.from_numpy(matrix)
        _, strengths, vectors = torch.svd_lowrank(tensor, min(count + _SPARE_DIRECTIONS, *matrix.shape), _POWER_STEPS)
    found = vectors[:, strengths > _WEAKEST_DIRECTION * strengths[0]][:, :count].numpy()
    largest = found[np.abs(found).argmax(0), np.arange(found.shape[1])]
    directions[used, : found.shape[1]] = found * np.sign(largest)  # a singular vector's sign is arbitrary
    return directions


class Components(NamedTuple):
    """The principal components of dense vectors, which stand where topics do for words."""

    centre: Floats
    directions: Floats
    """[size, components]"""

    @classmethod
    def fit(cls, sample: Floats, count: int, seed: int) -> Self:
        centre = (sample.sum(0, dtype=np.float64) / max(1, len(sample))).astype(np.float32)
        return cls(centre, leading_directions(_unit(sample - centre), count, seed))

    def centred(self, vectors: NDArray[Any]) -> Floats:
        """Each vector less the mean one, at length 1."""
        return _unit(vectors - self.centre)

    def place(self, vectors: NDArray[Any], width: int | None = None) -> Floats:
        return self.centred(vectors) @ self.directions[:, :width]


def _unit(vectors: Floats) -> Floats:
    return functional.normalize(torch.from_numpy(vectors)).numpy()


def unit(vectors: NDArray[Any]) -> Floats:
    """Each row at length 1, or 0."""
    return _scaled_to_unit(vectors.astype(np.float32))


def _scaled_to_unit(vectors: Floats) -> Floats:
    """In place."""
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-9)[:, None]
    return vectors


def mean_direction(vectors: NDArray[Any]) -> Floats:
    """The mean of the rows at length 1, over those that are not zero."""
    count = vectors.any(1).sum() + 1  # the spare 1 leaves a lone row its direction, once it is centred
    return np.asarray(unit(vectors).sum(0, dtype=np.float64) / count, np.float32)


def centred(vectors: NDArray[Any], centre: Floats | None = None) -> Floats:
    """How each row's direction differs from `centre`, or from the mean one, at length 1. A row of zeros stays so."""
    centre = mean_direction(vectors) if centre is None else centre
    directions = unit(vectors)
    return _scaled_to_unit(np.subtract(directions, centre, out=directions, where=vectors.any(1, keepdims=True)))
