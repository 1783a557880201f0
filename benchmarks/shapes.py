"""Made-up datasets of usual and of odd shapes. Each function writes about `rows` interactions to `out`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.ranker_scale import write_events
from sdnet.datasets.planted import planted_implicit, planted_reviews, write_dataset


def reviews(out, rows):
    """Five for each user and twenty for each item, of 86 words on average."""
    write_dataset(out, *planted_reviews(rows))


def implicit(out, rows):
    """No ratings, but tags and friends."""
    planted_implicit(out, users=rows // 12, items=rows // 5)


def events(out, rows):
    """No ratings, but times and item text. It needs 10,000 rows or more."""
    write_events(out.uri, rows)


def short_reviews(out, rows):
    """Of two words, which is less than a window."""
    table, words = planted_reviews(rows)
    write_dataset(out, _with(table, tokens=pc.list_slice(table["tokens"], 0, 2)), words)


def long_reviews(out, rows):
    """Of 1,700 words on average."""
    (table, words), joined = planted_reviews(rows), planted_reviews(20 * rows)[0]["tokens"].chunk(0)
    write_dataset(out, _with(table, tokens=pa.ListArray.from_arrays(joined.offsets[::20], joined.values)), words)


def skewed(out, rows):
    """The first user has nine items in ten, and nine users in ten have the first item."""
    count = rows // 4
    most = np.arange(count * 9 // 10)
    _paired(out, rows, count, count, np.concatenate([most, count * (1 + most)]))


def few_users(out, rows):
    _paired(out, rows, 200, rows // 2)


def few_items(out, rows):
    _paired(out, rows, rows // 2, 50)


def _paired(out, rows, users, items, given=()):
    """The `given` pairs, each as `user * items + item`, and random ones."""
    drawn = np.random.default_rng(0).choice(users * items, rows - len(given), replace=False)
    user, item = np.divmod(np.union1d(drawn, np.asarray(given, np.int64)), items)
    table, words = planted_reviews(len(user))
    write_dataset(out, _with(table, user=user, item=item), words)


def _with(table, **columns):
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})


SHAPES = {
    shape.__name__.replace("_", " "): shape
    for shape in (reviews, implicit, events, short_reviews, long_reviews, skewed, few_users, few_items)
}
