"""Keeping a model's counts in memory, current with what every worker has committed."""

import io
import threading
from collections.abc import Mapping

import polars as pl

from stream_bayes.config import Config
from stream_bayes.models.operator import Replica, Replicated
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts


def encode_change(tables: Mapping[str, pl.DataFrame]) -> bytes:
    named = [rows.with_columns(table=pl.lit(table)) for table, rows in tables.items()]
    if not named:
        return b""
    written = io.BytesIO()
    pl.concat(named).write_ipc(written, compression="lz4")
    return written.getvalue()


class ChangelogFollower:
    """A process's one replica of a model, which its committer and its reporter share."""

    def __init__(self, operator: Replicated) -> None:
        self._operator = operator
        self._version: tuple[tuple[int, str], int] | None = None
        self.replica = operator.new_replica()
        self.syncing = threading.Lock()
        """Hold it to `sync`, from before the snapshot begins, and to keep the replica unchanged."""
        self.changing = threading.Lock()
        """Held only while the replica's arrays change, so a prediction waits for little."""

    def sync(self, connection: Connection, record: ModelRecord | None) -> Replica:
        """Catch up with this snapshot: from the changelog or, when far behind, from the totals."""
        at, self._version = self._version, None  # If this fails halfway, the next call reloads.
        if record is None:
            self.replica = self._operator.new_replica() if at else self.replica
            return self.replica
        counts = StoredCounts(connection, record.id)
        behind = record.version - at[1] if at and at[0] == (record.id, record.timeline) else None
        logged = counts.changes_after(record.version - behind) if behind else []
        if len(logged) == behind:
            steps = [self.replica.adding(table, rows) for table, rows in _decoded(logged)]
            with self.changing:
                for step in steps:
                    step()
        else:
            loaded = self._operator.new_replica()
            for table in counts.tables():
                if not table.startswith("_"):
                    loaded.adding(table, counts.totals(table))()
            self.replica = loaded
        self._version = ((record.id, record.timeline), record.version)
        return self.replica


def followers_of(config: Config) -> dict[str, ChangelogFollower]:
    return {
        name: ChangelogFollower(operator)
        for name, operator in config.operators.items()
        if isinstance(operator, Replicated)
    }


def _decoded(logged: list[bytes]) -> list[tuple[str, pl.DataFrame]]:
    frames = [pl.read_ipc(io.BytesIO(change)) for change in logged if change]
    if not frames:
        return []
    rows = pl.concat(frames)
    if len(frames) > 1:
        rows = rows.group_by("table", "key").sum()
    by_table = rows.partition_by("table", as_dict=True, include_key=False)
    return sorted(((str(table), part) for (table,), part in by_table.items()), key=lambda p: p[0])
