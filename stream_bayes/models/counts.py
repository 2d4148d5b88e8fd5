"""How a model reads its stored counts."""

from collections.abc import Sequence
from typing import Protocol

import polars as pl


class Counts(Protocol):
    """One snapshot of a model's counts. Frames come sorted, and without rows of zeros."""

    newest: int
    """The time from which buckets are aged."""

    def totals(self, table: str, keys: Sequence[str] | None = None) -> pl.DataFrame:
        """`key`, `n` and `total`, over all time. With `keys`, no others are read."""

    def window(
        self, table: str, end: int, length: int, keys: Sequence[str] | None = None
    ) -> tuple[pl.DataFrame, int, int]:
        """The same for the whole buckets within `length` before `end`, and their true ends."""

    def window_ends(self, end: int, length: int) -> tuple[int, int]: ...

    def buckets(self, table: str, start: int, end: int, keys: Sequence[str] | None) -> pl.DataFrame:
        """`key`, `middle`, `n` and `total` of the buckets that start in a span, in no order."""

    def after(self, table: str, time: int) -> pl.DataFrame:
        """What `totals` gives, for the buckets that reach past a time."""

    def history(self, table: str, keys: Sequence[str]) -> pl.DataFrame:
        """`key`, `time` (a bucket's end) or `nth` (its start), and the bucket's `n` and `total`."""

    def size(self, table: str) -> int:
        """Its number of keys."""

    # Times from here on are in seconds, and a span doesn't include its end.

    def steps(
        self,
        table: str,
        start: int,
        end: int | None,
        step: int,
        keys: Sequence[str] | None = None,
        most: int | None = None,
    ) -> pl.DataFrame:
        """`key`, `start`, `n` and `total` for each step of a span, in no order."""

    def last_bucket_cut(
        self, table: str, start: int, end: int, step: int
    ) -> tuple[int, int] | None:
        """If those steps cut through buckets: where the last one ends, and the greatest width."""

    def edge_before(self, second: int) -> int:
        """The latest time up to this one that cuts through no bucket."""

    def extent(self, table: str) -> tuple[int, int] | None:
        """The span of all its buckets."""

    def first_step(self, table: str, since: int, step: int) -> tuple[int | None, bool]:
        """The first bucket from which on steps cut none, and whether there are older ones."""
