"""Tells the rows that a reader has refused from the rest, and counts them."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from sdnet_core.errors import SDNetError
from spark_jobs.readers.values import NOTES
from spark_jobs.tables.columns import with_columns
from spark_jobs.tables.rows import Pieces, Rows

_QUOTED = 120


def good_rows(rows: Rows) -> Rows:
    def good(piece: pa.Table) -> pa.Table:
        is_good, piece = piece["reason"].is_null(), piece.drop_columns(list(NOTES))
        return piece if pc.all(is_good).as_py() else piece.filter(is_good)

    return rows.map(good)


def bad_rows(rows: Rows, label: str) -> Rows:
    """With `label` before each reason."""

    def bad(piece: pa.Table) -> pa.Table:
        piece = piece.select(NOTES).filter(piece["reason"].is_valid())
        return with_columns(piece, reason=pc.binary_join_element_wise(label, piece["reason"], ""))

    return rows.map(bad)


def count_bad_rows(rows: Rows, limit: float, advice: str, label: str = "") -> tuple[int, dict[str, int]]:
    """The number of good rows, and of bad ones by reason. More than a share `limit` of bad ones is refused."""

    def tally(_: int, pieces: Pieces) -> Iterator[Counter[str | None]]:
        counts = Counter[str | None]()
        for piece in pieces:
            counts.update({own["values"]: own["counts"] for own in piece["reason"].value_counts().to_pylist()})
        yield counts

    counts = sum(rows.each(tally).collect(), Counter())
    total, good = counts.total(), counts.pop(None, 0)
    bad = dict(sorted(((f"{label}{why}", n) for why, n in counts.items()), key=lambda own: (-own[1], own[0])))
    if bad and (total - good > limit * total or not good):
        file, row = _example(bad_rows(rows, label), next(iter(bad)))
        causes = "; ".join(f"{reason}: {count:,}" for reason, count in bad.items())
        raise SDNetError(
            f"{total - good:,} of {total:,} rows ({1 - good / total:.1%}) are bad, and the limit is {limit:.1%} "
            f"({causes}). For example, in {file}: {row[:_QUOTED]!r}. {advice}"
        )
    return good, bad


def _example(bad: Rows, reason: str) -> tuple[str, str]:
    """The same file and row in every run."""

    def of_reason(_: int, pieces: Pieces) -> Iterator[tuple[str, str]]:
        for piece in pieces:
            own = piece.filter(pc.equal(piece["reason"], reason))
            yield from zip(own["file"].to_pylist(), own["row"].to_pylist(), strict=True)

    return bad.each(of_reason).min()
