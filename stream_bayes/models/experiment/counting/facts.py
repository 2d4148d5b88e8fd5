"""What is kept of a user: typed facts, which no setting but their own conditions has shaped.

A fact has an `id`, a `kind`, a `time`, a text `detail` and an `amount` in millionths. Its `n` is
the number of events behind it, which is 1 but in a summary.

| Kind       | `id`                | `detail`                                   |
|------------|---------------------|--------------------------------------------|
| EXPOSURE   | the user            | experiment, variant and segment, as a key  |
| LINK       | an anonymous id     | the login that it was seen with            |
| BACKLINK   | that login          | the anonymous id                           |
| EXCLUDE    | the user            |                                            |
| a stream's | the user            |                                            |

A stream is the events that meet some conditions, with the amount in one field. Goals read streams.
"""

from collections.abc import Iterator
from typing import Protocol

import polars as pl

EXPOSURE, LINK, BACKLINK, EXCLUDE, FIRST_STREAM = range(5)
_PART = 30_000

KIND = pl.col("kind")
IS_LINK = KIND.is_between(LINK, BACKLINK)


class FactStore(Protocol):
    """One model's facts, within a transaction."""

    locks_rows: bool
    """Whether other workers may write meanwhile."""

    def lock(self, ids: pl.Series) -> None:
        """Make other workers that lock any of these ids wait until the transaction ends."""

    def read(self, ids: pl.Series, kinds: tuple[int, int] = ...) -> pl.DataFrame:
        """The facts of distinct ids, of the kinds from one number through another."""

    def add(self, facts: pl.DataFrame) -> None: ...

    def summaries(self, ids: pl.Series) -> pl.DataFrame: ...

    def replace_summaries(self, ids: pl.Series, summaries: pl.DataFrame) -> None: ...


def facts_of(
    ids: pl.Series,
    kind: int,
    time: pl.Series | int = 0,
    detail: pl.Series | str = "",
    amount: pl.Series | int = 0,
) -> pl.DataFrame:
    return pl.DataFrame({"id": ids}).with_columns(
        kind=pl.lit(kind, pl.Int64),
        time=pl.lit(time, pl.Int64),
        detail=pl.lit(detail, pl.String),
        amount=pl.lit(amount, pl.Int64),
        n=pl.lit(1, pl.Int64),
    )


def in_parts(facts: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Short runs in the order of the index. A link stays with its backlink."""
    keys = facts.select(pl.when(KIND == LINK).then("detail").otherwise("id")).to_series()
    order, start = keys.arg_sort(), 0
    keys = keys.gather(order)
    while start < len(keys):
        end = keys.search_sorted(keys[min(start + _PART, len(keys)) - 1], side="right")
        yield facts[order[start:end]]
        start = end
