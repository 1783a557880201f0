"""CPU kernels that choose each history's candidates, and relate them to the history.

A batch of histories is `offsets`, `ids` and `pools`: history n is `ids[offsets[n]:offsets[n + 1]]`, and `pools`
[entries, P] gives each entry P weights, such as one that falls with age and one that does not. `candidates` is
[histories, C], padded with -1. The result is [histories, C, features].
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdnet_core.jit import compiled
from trainer.kernels.selection import largest

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
Array = NDArray[Any]


@compiled()
def weighted_lists(ids: Ints, weights: Floats, lists: tuple[Ints, Ints, Floats]) -> tuple[Floats, Ints, Ints]:
    """Rows `ids` of a CSR matrix, each times its weight: their values, items and offsets."""
    (list_offsets, list_items, list_values), offsets = lists, np.zeros(len(ids) + 1, np.int32)
    offsets[1:] = np.cumsum(list_offsets[ids + 1] - list_offsets[ids])
    values, items = np.empty(offsets[-1], np.float32), np.empty(offsets[-1], np.int32)
    for n, weight in enumerate(weights):
        source, target = np.uint64(list_offsets[ids[n]]), np.uint64(offsets[n])
        for at in range(np.uint64(offsets[n + 1] - offsets[n])):
            values[target + at], items[target + at] = weight * list_values[source + at], list_items[source + at]
    return values, items, offsets


@compiled()
def best_candidates(
    proposals: tuple[Ints, Ints, Floats],
    hidden: tuple[Ints, Ints],
    priors: Floats,
    prior_of: Ints,
    prior_weight: float,
    count: int,
) -> Ints:
    """The `count` items with the greatest sum of proposed scores and prior, among those proposed and not hidden.

    `proposals` is a CSR matrix with a row for each history from each source, source after source.
    """
    (offsets, items, values), (hidden_offsets, hidden_items), histories = proposals, hidden, len(prior_of)
    candidates, met = np.full((histories, count), -1, np.int32), np.empty(priors.shape[1] + 1, np.int32)
    sums, is_met = np.zeros(priors.shape[1], np.float32), np.zeros(priors.shape[1], np.bool_)
    for row in range(histories):
        is_met[hidden_items[hidden_offsets[row] : hidden_offsets[row + 1]]] = True
        size = 0
        for source_row in range(row, len(offsets) - 1, histories):
            for entry in range(np.uint64(offsets[source_row]), np.uint64(offsets[source_row + 1])):
                item = np.uint32(items[entry])
                met[size], sums[item] = item, values[entry] + sums[item] * is_met[item]
                size += not is_met[item]
                is_met[item] = True
        found = met[:size]
        best = found[largest(sums[found] + np.float32(prior_weight) * priors[prior_of[row]][found], found, count, 0)]
        candidates[row, : len(best)] = best
        is_met[found] = False
        is_met[hidden_items[hidden_offsets[row] : hidden_offsets[row + 1]]] = False
    return candidates


@compiled(fastmath=True)
def pooled_lists(
    candidates: Ints, offsets: Array, ids: Ints, pools: Floats, lists: tuple[Ints, Ints, Floats], item_count: int
) -> Floats:
    """Sums, over a history, of the values [entries, V] that each id's list has for the candidate: P x V features."""
    (list_offsets, list_items, values), width = lists, lists[2].shape[1]
    found = np.zeros((*candidates.shape, pools.shape[1] * width), np.float32)
    columns, hits = np.full(item_count + 1, -1, np.int16), np.empty(item_count + 1, np.uint64)
    for row in range(len(candidates)):
        for column, item in enumerate(candidates[row]):
            columns[item] = column
        for n in range(offsets[row], offsets[row + 1]):
            size = 0
            for entry in range(np.uint64(list_offsets[ids[n]]), np.uint64(list_offsets[ids[n] + 1])):
                hits[min(size, item_count)] = entry
                size += columns[np.uint32(list_items[entry])] >= 0
            for entry in hits[: min(size, item_count)]:
                features, value = found[row, columns[list_items[entry]]], values[entry]
                for pool in range(pools.shape[1]):
                    for k in range(width):
                        features[np.uint64(pool * width + k)] += pools[n, pool] * value[k]
        columns[candidates[row]] = -1
    return found


@compiled(fastmath=True)
def pooled_sparse_products(
    candidates: Ints, offsets: Array, ids: Ints, pools: Floats, rows: tuple[Ints, Ints, Floats], width: int
) -> Floats:
    """Products of each candidate's sparse row, `width` wide, with the weighted sums of the history's: P features."""
    (row_offsets, columns, values), count = rows, pools.shape[1]
    found, sums = np.zeros((*candidates.shape, count), np.float32), np.zeros((width, count), np.float32)
    is_used = np.zeros(width, np.bool_)
    for row in range(len(candidates)):
        for n in range(offsets[row], offsets[row + 1]):
            for entry in range(row_offsets[ids[n]], row_offsets[ids[n] + 1]):
                for pool in range(count):
                    carried = sums[columns[entry], pool] * is_used[columns[entry]]
                    sums[columns[entry], pool] = carried + pools[n, pool] * values[entry]
                is_used[columns[entry]] = True
        for column, item in enumerate(candidates[row]):
            for entry in range(np.uint64(row_offsets[max(0, item)]), np.uint64(row_offsets[item + 1])):
                word = np.uint32(columns[entry])
                if is_used[word]:
                    for pool in range(count):
                        found[row, column, pool] += sums[word, pool] * values[entry]
        for n in range(offsets[row], offsets[row + 1]):
            is_used[columns[row_offsets[ids[n]] : row_offsets[ids[n] + 1]]] = False
    return found


@compiled(fastmath=True)
def pooled_directions(offsets: Array, ids: Ints, pools: Floats, vectors: Floats) -> Floats:
    """[histories, P, D]: the weighted sums of the history's vectors, at length 1."""
    sums = np.zeros((len(offsets) - 1, pools.shape[1], vectors.shape[1]), np.float32)
    for row in range(len(sums)):
        for pool in range(pools.shape[1]):
            total, square = sums[row, pool], np.float32(1e-12)
            for n in range(offsets[row], offsets[row + 1]):
                vector, weight = vectors[ids[n]], pools[n, pool]
                for k in range(len(total)):
                    total[k] += weight * vector[k]
            for k in range(len(total)):
                square += total[k] * total[k]
            total /= np.sqrt(square)
    return sums


@compiled(fastmath=True)
def candidate_products(queries: Floats, vectors: Floats, candidates: Ints) -> Floats:
    """Products of each candidate's vector with its history's `queries` [histories, P, D]: P features."""
    found, last = np.empty((*candidates.shape, queries.shape[1]), np.float32), candidates.shape[1] - 1
    for row, items in enumerate(candidates):
        for a in range(0, len(items), 4):  # four at a time share each load of the query
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            of_a, of_b, of_c, of_d = vectors[items[a]], vectors[items[b]], vectors[items[c]], vectors[items[d]]
            for pool in range(queries.shape[1]):
                query = queries[row, pool]
                sum_a = sum_b = sum_c = sum_d = np.float32(0)
                for k in range(len(query)):
                    sum_a += query[k] * of_a[k]
                    sum_b += query[k] * of_b[k]
                    sum_c += query[k] * of_c[k]
                    sum_d += query[k] * of_d[k]
                found[row, a, pool], found[row, b, pool] = sum_a, sum_b
                found[row, c, pool], found[row, d, pool] = sum_c, sum_d
    return found
