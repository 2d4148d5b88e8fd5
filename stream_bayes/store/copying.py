"""Copying a live store: a backup, or a move between SQLite and PostgreSQL."""

import os
from contextlib import closing, suppress
from pathlib import Path

from stream_bayes.errors import StoreError
from stream_bayes.store.database import Database
from stream_bayes.store.paging import pages
from stream_bayes.store.schema import PRIMARY_KEYS
from stream_bayes.store.sqlite_files import SUFFIXES


def back_up(source: Database, target: str) -> str:
    """Gives the copy's name. A failure leaves no empty store that could pass for a backup."""
    is_new_file = "://" not in target and not os.path.lexists(target)
    try:
        with closing(Database(target)) as copy:
            copy_store(source, copy)
    except BaseException:
        for suffix in SUFFIXES if is_new_file else ():
            with suppress(OSError):
                Path(target + suffix).unlink()
        raise
    return copy.name


def copy_store(source: Database, target: Database) -> None:
    """Copy one snapshot, whole or not at all, into an empty store."""
    with source.reading() as reader, target.writing() as writer:
        if any(writer.run(f"SELECT 1 FROM {table} LIMIT 1") for table in PRIMARY_KEYS):
            raise StoreError(f"{target.name} is in use already. Copy to a new file or database.")
        # The id comes along, so that workers on the copy keep their consumer group.
        identity = reader.run("SELECT id, models FROM stream_bayes")[0]
        writer.run("UPDATE stream_bayes SET id = ?, models = ?", *identity)
        for table in PRIMARY_KEYS:
            for page in pages(reader, table, "*"):
                columns = list(zip(*page, strict=True))
                writer.each(f"INSERT INTO {table} SELECT * FROM {{rows}}", columns)
