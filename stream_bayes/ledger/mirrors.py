"""Keeping a model's counts in memory, current with what every worker has committed."""

import io
from collections.abc import Callable, Mapping

import polars as pl

from stream_bayes.models.model import Mirror, Model
from stream_bayes.store.catalog import Account
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts

Changes = list[Callable[[], None]]


def encode_change(tables: Mapping[str, pl.DataFrame]) -> bytes:
    named = [rows.with_columns(table=pl.lit(table)) for table, rows in tables.items()]
    if not named:
        return b""
    written = io.BytesIO()
    pl.concat(named).write_ipc(written, compression="lz4")
    return written.getvalue()


class MirrorKeeper:
    """One thread at a time may sync it."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._at: tuple[int, int] | None = None
        self.mirror = self._empty()

    def fetch(self, connection: Connection, account: Account | None) -> Changes:
        """What to `apply` to reach this snapshot. When far behind, it swaps in a new mirror."""
        at, self._at = self._at, None  # If this fails halfway, the next call loads afresh.
        changes: Changes = []
        if account is None:
            self.mirror = self._empty() if at else self.mirror
            return changes
        counts = StoredCounts(connection, account.id)
        behind = account.version - at[1] if at and at[0] == account.id else None
        logged = counts.changes_after(account.version - behind) if behind else []
        if len(logged) == behind:
            changes = [self.mirror.adding(table, rows) for table, rows in _decoded(logged)]
        else:
            loaded = self._empty()
            for table in counts.tables():
                if not table.startswith("_"):
                    loaded.adding(table, counts.totals(table))()
            self.mirror = loaded
        self._at = (account.id, account.version)
        return changes

    def apply(self, changes: Changes) -> None:
        at, self._at = self._at, None  # As in `fetch`.
        for change in changes:
            change()
        self._at = at

    def sync(self, connection: Connection, account: Account | None) -> Mirror:
        self.apply(self.fetch(connection, account))
        return self.mirror

    def _empty(self) -> Mirror:
        mirror = self._model._mirror()
        assert mirror is not None
        return mirror


def _decoded(logged: list[bytes]) -> list[tuple[str, pl.DataFrame]]:
    frames = [pl.read_ipc(io.BytesIO(change)) for change in logged if change]
    if not frames:
        return []
    rows = pl.concat(frames)
    if len(frames) > 1:
        rows = rows.group_by("table", "key").sum()
    by_table = rows.partition_by("table", as_dict=True, include_key=False)
    return sorted(((str(table), part) for (table,), part in by_table.items()), key=lambda p: p[0])
