"""Delayed labels: a stream-stream join of features and labels on a key.

A key's state is its earliest features and its latest label. Whenever that pair changes, the old
example is retracted and the new one is learned.

A state is lines of text, each with a time. Unpacked, states are a frame of `key`, `time` and
`fact`. As stored, they are one of `key`, `facts` and `since`: the time from which the key ages.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_bayes.models.classifier.scoring import count_rows
from stream_bayes.models.classifier.training import TrainingBatch
from stream_bayes.models.keys import unpack_lines

_FEATURES, _LABEL = "F", "L"
_NO_FEATURES = "{}"
_SERVED = "served"
_STORED = -1


class JoinResult(NamedTuple):
    training: TrainingBatch
    states: pl.DataFrame
    counts: pl.DataFrame
    """The change in how many keys wait, and how many were corrected."""


def states_frame(states: Mapping[str, str]) -> pl.DataFrame:
    """`key` and `facts`."""
    columns = {"key": list(states), "facts": list(states.values())}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def changed_states(facts: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """These facts as states, less those that are stored already."""
    states = (
        facts.with_columns(line=pl.concat_str("time", "fact", separator="\t"))
        .sort("key", "line")
        .group_by("key", maintain_order=True)
        .agg(facts=pl.col("line"), since=pl.col("time").max())
        .with_columns(pl.col("facts").list.join("\n"))
    )
    return states.join(stored, on=["key", "facts"], how="anti", maintain_order="left")


def arrivals(facts: pl.DataFrame, features: Sequence[str]) -> pl.DataFrame:
    """The join's input, a row per event. One with a key, a label and no feature is only a label."""
    keys, times, labels = facts["key"], facts["time"], facts["label"]
    is_blank = pl.all_horizontal(pl.col(features).is_null())
    packed = facts.select(
        pl.when(pl.col(_SERVED).is_not_null() & ~is_blank)
        .then(pl.struct(*features, _SERVED).struct.json_encode())
        .when(pl.col(_SERVED).is_not_null())
        .then(pl.struct(_SERVED).struct.json_encode())
        .when(~is_blank)
        .then(pl.struct(features).struct.json_encode())
        .when(labels.is_null() | keys.is_null())
        .then(pl.lit(_NO_FEATURES))
    )
    columns = {"key": keys, "time": times, "features": packed.to_series(), "label": labels}
    return pl.DataFrame(columns).with_columns(event=pl.int_range(pl.len()))


def join(
    new: pl.DataFrame, stored: pl.DataFrame, features: Sequence[str], timed: bool
) -> JoinResult:
    """Apply the new rows to each key's stored state, in order."""
    steps = _running_states(pl.concat([as_arrivals(unpack_lines(stored)), new]), timed)
    has_key = pl.col("key").is_not_null()
    before = steps.filter(pl.col("event") == _STORED).unique("key", keep="last")
    after = steps.filter(has_key).unique("key", keep="last")
    training = _training(steps.filter(pl.col("event") != _STORED), features)
    gained, lost = _waiting(after), _waiting(before)
    counts = [(f"waiting\t{kind}", gained[kind] - lost[kind], 0) for kind in gained]
    counts.append(("corrected", int((training.signs < 0).sum()), 0))
    return JoinResult(training, changed_states(_as_facts(after), stored), count_rows(counts))


def expired(facts: pl.DataFrame) -> pl.DataFrame:
    """The change in the counts when these keys expire."""
    waiting = waiting_in(facts)
    moves = (("waiting", -1), ("expired", 1))
    return count_rows(
        [(f"{word}\t{kind}", sign * n, 0) for word, sign in moves for kind, n in waiting.items()]
    )


def waiting_in(facts: pl.DataFrame) -> dict[str, int]:
    return _waiting(as_arrivals(facts).group_by("key").agg(pl.col("features", "label").max()))


def as_arrivals(facts: pl.DataFrame) -> pl.DataFrame:
    fact, rest = pl.col("fact"), pl.col("fact").str.slice(1)
    label = pl.when(fact.str.starts_with(_LABEL)).then(rest)
    return facts.select(
        "key",
        "time",
        features=pl.when(fact.str.starts_with(_FEATURES)).then(rest),
        label=label.str.json_decode(pl.Struct({"label": pl.String})).struct[0],
        event=pl.lit(_STORED, dtype=pl.Int64),
    )


def _running_states(rows: pl.DataFrame, timed: bool) -> pl.DataFrame:
    """Each row with the features and label that its key holds after it, and held before it."""
    # A row without a key joins nothing. Values break ties in time, so order doesn't matter.
    rows = rows.with_columns(owner=pl.col("key").fill_null(pl.format("\t{}", "event")))
    rows = rows.sort("owner", "event")
    owners = rows["owner"].rle_id().to_numpy().astype(np.int64)
    is_blank = ~pl.col("features").str.starts_with('{"0"')
    order = "time" if timed else "event"
    for name, ranking in (
        ("features", pl.arg_sort_by(is_blank, order, "features", descending=True)),
        ("label", pl.arg_sort_by(order, "label")),
    ):
        worst_first = rows.select(ranking).to_series().to_numpy()
        ranks = np.argsort(worst_first) + 1
        ranks[rows[name].is_null().to_numpy()] = 0
        # Each owner's ranks lie above all earlier owners', so one running maximum serves all.
        floors = owners * (len(rows) + 1)
        best = np.maximum.accumulate(floors + ranks) - floors
        winners = pl.Series(worst_first[best - 1]).set(pl.Series(best == 0), None)
        held, same_owner = rows[name].gather(winners), pl.col("owner") == pl.col("owner").shift()
        rows = rows.with_columns(
            held,
            rows["time"].gather(winners).alias(f"{name}_time"),
            pl.when(same_owner).then(held.shift()).alias(f"old_{name}"),
        )
    return rows


def _training(steps: pl.DataFrame, names: Sequence[str]) -> TrainingBatch:
    features, label = pl.col("features"), pl.col("label")
    old_features, old_label = pl.col("old_features"), pl.col("old_label")
    is_first = old_features.is_null() | old_label.is_null()
    changes = steps.filter(
        features.is_not_null() & label.is_not_null(),
        is_first | (features != old_features) | (label != old_label),
    )
    learned = changes.select("event", features, label, sign=1.0, tested=is_first)
    retracted = changes.filter(~is_first).select(
        "event", features=old_features, label=old_label, sign=-1.0, tested=False
    )
    training = pl.concat([learned, retracted]).sort("event", maintain_order=True)
    schema = pl.Struct(dict.fromkeys([*names, _SERVED], pl.String))
    unpacked = training["features"].str.json_decode(schema).struct.unnest()
    return TrainingBatch(
        unpacked.drop(_SERVED),
        training["label"],
        training["sign"].to_numpy(),
        training["tested"].to_numpy(),
        training["event"].to_numpy(),
        unpacked[_SERVED],
    )


def _waiting(states: pl.DataFrame) -> dict[str, int]:
    """How many keys have only features, and how many only a label."""
    return {"features": states["label"].null_count(), "labels": states["features"].null_count()}


def _as_facts(states: pl.DataFrame) -> pl.DataFrame:
    # As JSON, like the features, a label can't hold a line break.
    label = _LABEL + pl.struct("label").struct.json_encode()
    features = _FEATURES + pl.col("features")
    return pl.concat(
        [
            states.drop_nulls("features").select("key", time="features_time", fact=features),
            states.drop_nulls("label").select("key", time="label_time", fact=label),
        ]
    )
