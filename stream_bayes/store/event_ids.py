"""The ids of the events that a reader has counted, as a 128-bit XXH3 hash each.

Among a trillion ids, the odds that any two share a digest are about 1 in 10¹⁵. An id's time is
stored in seconds, which take half the bytes.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from xxhash import xxh3_128_digest

from stream_bayes.settings import MICROSECONDS
from stream_bayes.store.connection import Connection, Rows

FIRST_DIGEST: tuple[int, ...] = (-(2**63), -(2**63))
NO_CONTENT = 0
"""A `content` is 16 bits that stand for what an event counted as."""
_DIGEST = ["high", "low"]
_EVER, _FORGOTTEN = 2**63 - 1, -(2**63)
_IDS_PER_PAGE, _CACHED_IDS = 20_000, 3_000
_INSERT = """INSERT INTO event_ids SELECT ?, column1, column2, column3, column4
    FROM {rows} WHERE true"""
_ON_CONFLICT = "ON CONFLICT (model, high, low) DO UPDATE"


def digests_of(source: str, ids: pl.Series) -> pl.DataFrame:
    """`high` and `low`, which are part of the store's format.

    The source's key goes into them, since two sources may both number their events from 1.
    """
    texts, digests = (f"{source}\0" + ids).cast(pl.Binary), bytearray()
    for start in range(0, len(texts), _CACHED_IDS):
        some = texts[start : start + _CACHED_IDS].to_list()
        digests += b"".join(map(xxh3_128_digest, some))
    words = np.frombuffer(digests, "<i8")
    return pl.DataFrame({"high": words[::2], "low": words[1::2]})


class EventIds:
    """Rows are written in the order of their digests, to avoid deadlock."""

    def __init__(self, connection: Connection, reader: int) -> None:
        self._connection, self._reader = connection, reader

    def add(
        self, digests: pl.DataFrame, since: pl.Series | int, contents: pl.Series | int = NO_CONTENT
    ) -> tuple[pl.Series, int]:
        """Store those that are new, and say which they are. Of repeats, that is the first.

        Also gives how many of the others differ in their content from the first with their id.
        """
        events = digests.with_columns(since=since // MICROSECONDS, content=contents)
        events = events.cast(pl.Int64).with_row_index()
        rows = events.sort("high")
        if (rows["high"] == rows["high"].shift()).any():
            rows = rows.sort(*_DIGEST, "index").unique(_DIGEST, keep="first", maintain_order=True)
        new, known = self._insert(rows)
        if len(new) == len(events):
            return pl.repeat(True, len(events), eager=True), 0
        is_new = pl.repeat(False, len(events), eager=True).scatter(new["index"].sort(), True)
        firsts = pl.concat([known, new.select(known.columns)]).rename({"content": "first"})
        repeats = events.filter(~is_new).join(firsts, on=_DIGEST)
        first = pl.col("first")
        return is_new, len(repeats.filter(first != NO_CONTENT, first != pl.col("content")))

    def forget(self, digests: pl.DataFrame, before: int = _EVER) -> None:
        """Those of them that are from before a time."""
        rows = digests.unique().sort(*_DIGEST).with_columns(since=_FORGOTTEN, content=NO_CONTENT)
        # Marking locks them, and tells them from any that share only `high`.
        mark = f"""{_INSERT} {_ON_CONFLICT} SET since = excluded.since
            WHERE event_ids.since < {before // MICROSECONDS:d}"""
        self._connection.each(mark, rows.get_columns(), self._reader)
        delete = f"""DELETE FROM event_ids WHERE model = ? AND since = ?
            AND high {self._connection.in_rows}"""
        self._connection.each(delete, [rows["high"]], self._reader, _FORGOTTEN)

    def forget_ids(self, by_source: Mapping[str, Sequence[str]]) -> None:
        parts = [digests_of(key, pl.Series(ids, dtype=pl.String)) for key, ids in by_source.items()]
        if parts:
            self.forget(pl.concat(parts))

    def older_than(self, horizon: int, after: tuple[int, ...]) -> pl.DataFrame:
        """A page of the digests that follow `after`."""
        sql = f"""SELECT high, low FROM event_ids
            WHERE model = ? AND (high, low) > (?, ?) AND since < ?
            ORDER BY high, low LIMIT {_IDS_PER_PAGE}"""
        return _frame(self._connection.run(sql, self._reader, *after, horizon // MICROSECONDS))

    def copy_to(self, reader: int) -> None:
        sql = """INSERT INTO event_ids SELECT ?, high, low, since, content
            FROM event_ids WHERE model = ?"""
        self._connection.run(sql, reader, self._reader)

    def _insert(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Gives the rows that were new, and the stored `content` of the others."""
        columns = rows[*_DIGEST, "since", "content"].get_columns()
        each = self._connection.each
        if not self._connection.locks_rows:
            # Few ids are known, and giving back a row costs SQLite as much as storing it.
            sql = f"{_INSERT} {_ON_CONFLICT} SET since = since WHERE give(high, low, content)"
            known = _frame(each(sql, columns, self._reader), "content")
            return rows.join(known, on=_DIGEST, how="anti") if len(known) else rows, known
        # Only inserting waits for another worker that has the same id in hand.
        sql = f"{_INSERT} ON CONFLICT DO NOTHING RETURNING high, low"
        added = _frame(each(sql, columns, self._reader))
        others = rows.join(added, on=_DIGEST, how="anti")["high"]
        sql = f"""SELECT high, low, content FROM event_ids
            WHERE model = ? AND high {self._connection.in_rows}"""
        found = each(sql, [others], self._reader)
        known = _frame(found, "content").join(added, on=_DIGEST, how="anti")
        return rows.join(added, on=_DIGEST, how="semi"), known


def digest_stored_ids(connection: Connection) -> None:
    """Formats 1 and 2 kept ids whole, as states in the space `ids:SOURCE`."""
    spaces = "SELECT DISTINCT model, space FROM states WHERE substr(space, 1, 4) = 'ids:'"
    place = "FROM states WHERE model = ? AND space = ?"
    # A row without facts only stood in for a lock.
    select = f"""SELECT key, since {place} AND key > ? AND facts <> ''
        ORDER BY key LIMIT {10 * _IDS_PER_PAGE}"""
    for reader, space in connection.run(spaces):
        after = ""
        while page := connection.run(select, reader, space, after):
            ids, since = (pl.Series(column) for column in zip(*page, strict=True))
            EventIds(connection, reader).add(digests_of(space.removeprefix("ids:"), ids), since)
            after = ids[-1]
        connection.run(f"DELETE {place}", reader, space)


def _frame(rows: Rows, *further: str) -> pl.DataFrame:
    return pl.DataFrame(rows, dict.fromkeys([*_DIGEST, *further], pl.Int64), orient="row")
