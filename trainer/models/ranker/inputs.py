"""The forms that the teacher's inputs take.

An input is a function from a batch of histories to its `InputResult`: items that it proposes as candidates, and
features for the candidates that are then chosen.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sdnet_core.lists import Matrix
from trainer.data.event_log import EventLog, Floats
from trainer.data.histories import MOST_EVENTS, Histories
from trainer.kernels import candidate_features as kernels
from trainer.kernels.candidate_features import Ints

_PROPOSING_DECAY, _PROPOSING_EVENTS, _LEAST_PROPOSING = 0.8, 5, 0.02


class Bags(NamedTuple):
    """Weighted ids for each history: its items, or its user's friends. Bag n is at `offsets[n]:offsets[n + 1]`."""

    offsets: NDArray[np.int64]
    ids: Ints
    pools: Floats
    """[ids, P]: each feature of an id is summed over the bag P times, with these weights."""
    weights: Floats
    """How much each id's proposals count."""

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        weights = matrix.data.astype(np.float32)
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), weights[:, None], weights)

    def matrix(self, id_count: int) -> Matrix:
        """Histories x ids, holding `weights`."""
        return Matrix((self.weights, self.ids, self.offsets.astype(np.int32)), (len(self.offsets) - 1, id_count))

    def proposals(self, lists: Matrix) -> Matrix:
        """Histories x items: the ids' rows of `lists`, weighted and laid end to end."""
        entries = np.flatnonzero(self.weights >= _LEAST_PROPOSING)
        values, items, offsets = kernels.weighted_lists(self.ids[entries], self.weights[entries], _arrays(lists))
        offsets = offsets[entries.searchsorted(self.offsets)]
        return Matrix((values, items, offsets), (len(offsets) - 1, lists.shape[1]))


@dataclass(frozen=True)
class Query:
    histories: Histories
    items: Bags
    moments: Floats
    """On the log's clock: the time that each list is for."""


class InputResult(NamedTuple):
    features: Callable[[Ints], Floats]
    """From candidates [histories, C] to [histories, C, features]."""
    proposals: Matrix | None = None


Input = Callable[[Query], InputResult]
Inputs = list[tuple[str, Input]]
"""With their names, as in `settings.INPUTS`. Several may share one."""


def history_bags(log: EventLog, histories: Histories, is_ordered: bool, has_dislikes: bool) -> Bags:
    """Ordered histories are pooled four ways: the last event, recent events, the last days, and all alike."""
    events, rows = histories.events, histories.rows
    first, stop = histories.places(log)
    evenly = histories.lengths[rows] ** -0.5

    def decayed(decay: float) -> NDArray[np.float64]:
        totals = np.append(0, (decay ** np.arange(MOST_EVENTS)).cumsum())
        return np.asarray((totals[stop] - totals[first]) / (stop - first))

    if is_ordered:
        days = histories.newest(log.days, 0)[rows] - log.days[events]
        pools = [decayed(0.25), decayed(0.7), decayed(0.9) / (1 + days / 3), evenly]
    else:
        pools = [evenly, 3 * evenly / np.sqrt(log.popularity[log.items[events]] + 5)]
    pools += [evenly * (1 - log.liking[events])] * has_dislikes
    proposing = np.where(
        histories.is_next[rows], decayed(_PROPOSING_DECAY), (_PROPOSING_EVENTS * evenly**2).clip(max=1)
    )
    strengths = np.sqrt(log.strengths[events])
    pooled = (np.column_stack(pools) * strengths[:, None]).astype(np.float32)
    return Bags(histories.offsets, log.items[events], pooled, (proposing * strengths).astype(np.float32))


def list_input(lists: Matrix, values: Floats | None = None, bags_of: Callable[[Query], Bags] | None = None) -> Input:
    """Each id has a short list of items, with scores. `values` [entries, V] are features in place of the scores."""
    offsets, items, scores = _arrays(lists)
    lists = Matrix((scores, items, offsets), lists.shape)  # converted once, and not for each batch
    arrays = offsets, items, np.ascontiguousarray(scores[:, None] if values is None else values, np.float32)

    def apply(query: Query) -> InputResult:
        bags = bags_of(query) if bags_of else query.items

        def features(candidates: Ints) -> Floats:
            sums = kernels.pooled_lists(candidates, bags.offsets, bags.ids, bags.pools, arrays, lists.shape[1])
            return np.sqrt(sums, out=sums)

        return InputResult(features, bags.proposals(lists))

    return apply


def vector_input(vectors: Floats) -> Input:
    """Cosines between a candidate's vector and the history's."""
    vectors = np.ascontiguousarray(vectors, np.float32)

    def apply(query: Query) -> InputResult:
        directions = kernels.pooled_directions(*query.items[:3], vectors)
        return InputResult(lambda candidates: kernels.candidate_products(directions, vectors, candidates))

    return apply


def sparse_input(rows: Matrix) -> Input:
    """Products of a candidate's sparse row, such as its words or its categories, with the history's."""
    arrays = _arrays(rows)
    return lambda query: InputResult(
        lambda candidates: kernels.pooled_sparse_products(candidates, *query.items[:3], arrays, rows.shape[1])
    )


def item_input(values: NDArray[Any]) -> Input:
    """Features [items, F] of the candidate alone."""
    features = values.astype(np.float32)
    return lambda _: InputResult(lambda candidates: features.take(candidates, 0))


def _arrays(matrix: Matrix) -> tuple[Ints, Ints, Floats]:
    offsets, columns = (own.astype(np.int32, copy=False) for own in (matrix.indptr, matrix.indices))
    return offsets, columns, matrix.data.astype(np.float32, copy=False)
