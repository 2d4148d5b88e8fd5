"""Copying a live store: a backup, or a move between SQLite and PostgreSQL."""

from stream_bayes.errors import StoreError
from stream_bayes.store.connection import Connection
from stream_bayes.store.database import Database
from stream_bayes.store.schema import PRIMARY_KEYS

_ROWS_PER_PAGE = 2_000


def copy_store(source: Database, target: Database) -> None:
    """Copy one snapshot, whole or not at all, into an empty store."""
    with source.reading() as reader, target.writing() as writer:
        if any(writer.run(f"SELECT 1 FROM {table} LIMIT 1") for table in PRIMARY_KEYS):
            raise StoreError(f"{target.name} is in use already. Copy to a new file or database.")
        # The id comes along, so that workers on the copy keep their consumer group.
        identity = reader.run("SELECT id, models FROM stream_bayes")[0]
        writer.run("UPDATE stream_bayes SET id = ?, models = ?", *identity)
        for table, key in PRIMARY_KEYS.items():
            _copy_table(reader, writer, table, key)


def _copy_table(reader: Connection, writer: Connection, table: str, key: tuple[str, ...]) -> None:
    order = ", ".join(key)
    past = f"WHERE ({order}) > ({', '.join('?' * len(key))})"
    last: tuple[object, ...] = ()
    while page := reader.run(
        f"SELECT * FROM {table} {past if last else ''} ORDER BY {order} LIMIT {_ROWS_PER_PAGE}",
        *last,
    ):
        writer.each(f"INSERT INTO {table} SELECT * FROM {{rows}}", list(zip(*page, strict=True)))
        last = page[-1][: len(key)]
