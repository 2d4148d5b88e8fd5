"""What a classifier learned from, a block for each batch, so that it can be learned again."""

from collections.abc import Callable
from dataclasses import fields
from hashlib import blake2b
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl

from stream_bayes.events.records import Mask
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.operator import BatchContext
from stream_bayes.models.settings import Model

COLUMNS: dict[str, type[pl.DataType]] = {
    **dict.fromkeys(("label", "key", "id", "served"), pl.String),
    **dict.fromkeys(("time", "offset"), pl.Int64),
}
"""Those of the facts, after the features'. Without a time field, `time` is when it arrived."""


class Block(msgspec.Struct):
    """All that `fold` was given. Its encoding is part of the store's format."""

    settings: bytes
    """As they were then, for a replay to go by."""
    source: str
    partition: str
    timed: bool
    features: int
    columns: dict[str, list[Any]]
    """The facts, without the columns that are all null."""
    stored: dict[str, str]
    """The states that their keys had before."""

    @classmethod
    def of(
        cls, settings: Classifier, facts: pl.DataFrame, stored: pl.DataFrame, context: BatchContext
    ) -> Self:
        origin = context.source_key, context.partition, context.timed
        features, states = facts.width - len(COLUMNS), dict(stored.iter_rows())
        return cls(encode_settings(settings), *origin, features, columns_of(facts), states)

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        return msgspec.msgpack.decode(encoded, type=cls)

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    def __len__(self) -> int:
        return len(self.column("time"))

    def column(self, name: str) -> list[Any]:
        return self.columns.get(name) or [None] * len(self.columns.get("time", ()))

    @property
    def schema(self) -> dict[str, type[pl.DataType]]:
        return {str(table): pl.String for table in range(self.features)} | COLUMNS

    def facts(self) -> pl.DataFrame:
        return pl.DataFrame({name: self.column(name) for name in self.schema}, self.schema)


def columns_of(facts: pl.DataFrame) -> dict[str, list[Any]]:
    return {one.name: one.to_list() for one in facts if one.null_count() < len(one)}


def encode_settings(settings: Classifier) -> bytes:
    """Those that learning and predicting go by."""
    common = {field.name for field in fields(Model)}
    own = (field.name for field in fields(Classifier) if field.name not in common)
    given = {name: getattr(settings, name) for name in own}
    return msgspec.json.encode({n: v for n, v in given.items() if v is not None and v is not False})


def decode_settings(encoded: bytes) -> Classifier:
    return Classifier(**msgspec.json.decode(encoded, type=dict[str, Any]))


def anchors(facts: pl.DataFrame, timed: bool) -> pl.Series:
    """A number to find each event's digest by, so that most events need no digest."""
    if timed:
        return facts["time"]
    return facts["offset"] * facts["id"].is_null()


def are_marked(
    facts: pl.DataFrame, context: BatchContext, between: Callable[[int, int], set[tuple[int, str]]]
) -> Mask:
    """`between` gives the anchors and digests of the unlearned events in a range of anchors."""
    own = anchors(facts, context.timed)
    marks = between(int(own.to_numpy().min()), int(own.to_numpy().max()))
    near = own.is_in([anchor for anchor, _ in marks]) & facts["label"].is_not_null()
    found = np.zeros(len(facts), np.bool_)
    digested = digests(facts.filter(near), context.timed, context.partition)
    found[near.to_numpy()] = [
        mark in marks for mark in zip(own.filter(near), digested, strict=True)
    ]
    return found


def digests(facts: pl.DataFrame, timed: bool, partition: str) -> list[str]:
    """What tells a labelled event from all others, also when its source is read again."""
    # Offsets repeat across a topic's partitions. A file may be found under another name.
    place = partition if partition.startswith("kafka:") and not timed else ""
    named = facts.select("id", "key", "label").iter_rows()
    features = facts.drop(*COLUMNS).iter_rows()
    identities = (
        names if names[0] is not None else (*names, place, values if any(values) else ())
        for names, values in zip(named, features, strict=True)
    )
    return [blake2b(msgspec.json.encode(one), digest_size=16).hexdigest() for one in identities]
