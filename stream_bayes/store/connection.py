"""The little that differs between databases. The SQL itself is written once."""

from collections.abc import Sequence
from typing import Any, Protocol

import polars as pl

Rows = list[tuple[Any, ...]]
Columns = Sequence[Sequence[Any] | pl.Series]


def as_list(column: Sequence[Any] | pl.Series) -> list[Any]:
    return column.to_list() if isinstance(column, pl.Series) else list(column)


class Connection(Protocol):
    """Raises UnavailableError for what may pass and StoreError for the rest."""

    locks_rows: bool
    """Whether writers run side by side, rather than one at a time."""
    where_indexed: str
    """A WHERE that goes on with `model = ?`, and takes the index `{}` and not the primary key."""
    types: dict[str, str]
    """Column types for `{text}`, which sorts by bytes, `{bytes}`, and `{clustered}` tables."""
    timeline: str
    """SQL for a text that changes whenever commits may have been lost, as in a failover."""
    in_rows: str
    """After a column, in `each`: it equals some `column1`. An index finds each, whatever the
    planner believes of the table. It goes in the outermost WHERE of a SELECT or a DELETE, and what
    is deleted must be locked already."""

    def run(self, sql: str, *values: object) -> Rows:
        """Run a statement with `?` for each value."""

    def each(self, sql: str, columns: Columns, *values: object) -> Rows:
        """Run a statement in which, after every `?`, `{rows}` is a table of column1, column2…

        The columns hold no nulls. The statement may be run on a part of the rows at a time.
        """

    def tables(self) -> set[str]:
        """The names of the tables that exist."""

    def size(self) -> int:
        """The bytes that the store takes, with its indexes and the room that it will reuse."""

    def begin(self, *, write: bool) -> None:
        """Start a transaction. One that only reads sees a single snapshot."""

    def begin_migration(self) -> None:
        """End the read, and start a write that no other process's migration runs beside."""

    def commit(self) -> None: ...

    def shrink(self) -> None:
        """After a commit: give free room back to the disk, if there is much. Never fails."""

    def close(self) -> None:
        """Close, dropping any open transaction. Never raises."""

    def rollback(self) -> None: ...
