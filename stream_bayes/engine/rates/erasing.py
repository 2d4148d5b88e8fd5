"""Erasing a person from a rate, which knows them only where a group is named after them."""

from collections.abc import Callable

import polars as pl

from stream_bayes.models.keys import group_key, split_key
from stream_bayes.models.person import Person
from stream_bayes.models.rate.period import ALL, TABLE
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database


def erase_person(
    database: Database, name: str, record: ModelRecord, person: Person, now: int
) -> int:
    """Their own groups go. One of others that is named after them gets another name."""
    by = record.settings["model"].get("by", [])
    own = [place for place, field in enumerate(by) if person.is_named_by(field)]
    with database.writing() as connection:
        counts = StoredCounts(connection, record.id)
        counts.next_version()
        keys = counts.totals(TABLE)["key"]
        keys = keys.filter(keys.str.contains_any([group_key([one]) for one in person.ids]))
        theirs = [key for key in keys if any(split_key(key)[at] in person.ids for at in own)]
        named = [key for key in keys if key not in theirs and person.is_mentioned(key)]
        if counts.size(ALL):
            _add(counts, theirs, ALL, lambda _: "", -1)
        _add(counts, named, TABLE, person.redacted, 1)
        _add(counts, theirs + named, TABLE, lambda key: key, -1)
    return len(theirs)


def _add(
    counts: StoredCounts, keys: list[str], table: str, new_key: Callable[[str], str], sign: int
) -> None:
    """Add these groups' counts, with their history, to a table."""
    sums = (pl.col("n", "total") * sign).sum()
    key = pl.col("key").replace({key: new_key(key) for key in keys})
    history = counts.history(TABLE, keys).group_by(key, "axis", "start", "width").agg(sums)
    counts.add(table, counts.totals(TABLE, keys).group_by(key).agg(sums))
    for axis in history["axis"].unique():
        counts.add_history(table, axis, history.filter(axis=axis))
