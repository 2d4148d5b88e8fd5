"""Delayed labels: a stream-stream join of features and labels on a key.

A key's state is its earliest features and its latest label. Whenever that pair changes, the old
example is retracted and the new one is learned. A default label gives way to any other.

A state is lines of text, each with a time. Unpacked, states are a frame of `key`, `time` and
`fact`. As stored, they are one of `key`, `facts` and `since`: the time from which the key ages.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from stream_bayes.models.classifier.replica import count_rows
from stream_bayes.models.classifier.training import FirstAnswer, TrainingBatch
from stream_bayes.models.keys import unpack_lines
from stream_bayes.settings import EARLIEST

_FEATURES, _LABEL, _ANSWER = "F", "L", "A"
DEFAULT = "default"
"""In a fact's `served`, it marks a default label."""
_NO_FEATURES = "{}"
_SERVED = "served"
_STORED = -1


class JoinResult(NamedTuple):
    training: TrainingBatch
    states: pl.DataFrame
    """Unpacked."""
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
    is_default = facts[_SERVED].eq_missing(DEFAULT)
    keys, times, labels = facts["key"], facts["time"].set(is_default, EARLIEST), facts["label"]
    is_blank = pl.all_horizontal(pl.col(features).is_null())
    packed = facts.with_columns(facts[_SERVED].set(is_default, None)).select(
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
    new: pl.DataFrame,
    stored: pl.DataFrame,
    features: Sequence[str],
    timed: bool,
    rename: Mapping[str, str],
) -> JoinResult:
    """Apply the new rows to each key's stored state, in order. The new states have no answers."""
    steps = _running_states(pl.concat([as_arrivals(unpack_lines(stored)), new]), timed)
    has_key = pl.col("key").is_not_null()
    before = steps.filter(pl.col("event") == _STORED).unique("key", keep="last")
    after = steps.filter(has_key).unique("key", keep="last")
    renamed = steps.with_columns(pl.col("label", "old_label").replace(rename))
    training = _training(renamed.filter(pl.col("event") != _STORED), features)
    gained, lost = _waiting(after), _waiting(before)
    counts = [(f"waiting\t{kind}", gained[kind] - lost[kind], 0) for kind in gained]
    counts.append(("corrected", int((training.signs < 0).sum()), 0))
    return JoinResult(training, _as_facts(after), count_rows(counts))


def answers_in(states: pl.DataFrame, rename: Mapping[str, str]) -> dict[str, FirstAnswer]:
    lines = unpack_lines(states).filter(pl.col("fact").str.starts_with(_ANSWER))
    decode = msgspec.json.Decoder(FirstAnswer).decode
    answers = {key: decode(fact[1:]) for key, _, fact in lines.iter_rows()}
    rename_answers(answers, rename)
    return answers


def rename_answers(answers: Mapping[str, FirstAnswer], rename: Mapping[str, str]) -> None:
    for answer in answers.values() if rename else ():
        for chances in answer.chances.values():
            for old in chances.keys() & rename.keys():
                chances[rename[old]] = chances.get(rename[old], 0) + chances.pop(old)


def with_answers(facts: pl.DataFrame, answers: Mapping[str, FirstAnswer]) -> pl.DataFrame:
    """Unpacked states, in which each key that has an answer here has that one."""
    keys = [key for key in facts["key"].unique() if key in answers]
    texts = [_ANSWER + msgspec.json.encode(answers[key]).decode() for key in keys]
    lines = pl.DataFrame({"key": keys, "time": [EARLIEST] * len(keys), "fact": texts}, facts.schema)
    is_replaced = pl.col("fact").str.starts_with(_ANSWER) & pl.col("key").is_in(keys)
    return pl.concat([facts.filter(~is_replaced), lines])


def waiting_since(states: pl.DataFrame) -> pl.DataFrame:
    """`key` and `time` of the stored states that have features and no label."""
    facts = as_arrivals(unpack_lines(states.filter(~pl.col("facts").str.contains("\tL\\{"))))
    return facts.drop_nulls("features").select("key", "time")


def with_defaults(
    facts: pl.DataFrame, stored: pl.DataFrame, label: str, within: int, reached: int
) -> pl.DataFrame:
    """The facts, and a default label for each key that has waited `within` by the time `reached`.

    Each comes just before the first fact that is past its deadline, so the model learns in the
    order of time however long the batch is.
    """
    waiting, keyed = waiting_since(stored), facts.with_row_index("row").drop_nulls("key")
    has_label = pl.col("key").is_in(stored.join(waiting, on="key", how="anti")["key"].implode())
    keyed = keyed.filter(~has_label)
    asked = pl.concat(
        [keyed.filter(pl.col("label").is_null()).select("key", "time", "row"), waiting],
        how="diagonal",
    )
    due = asked.group_by("key").agg(pl.min("time") + within, pl.min("row"))
    due = due.filter(pl.col("time") <= reached).sort("time", "key")
    if due.is_empty():
        return facts
    places = np.maximum.accumulate(facts["time"].to_numpy()).searchsorted(due["time"].to_numpy())
    # Features that came late are past their deadline at once.
    after_own = due["row"].cast(pl.Int64).fill_null(-1).to_numpy() + 1
    after_own[due["key"].is_in(waiting["key"].implode()).to_numpy()] = 0
    due = due.select("key", "time", label=pl.lit(label), served=pl.lit(DEFAULT))
    due = due.with_columns(place=np.maximum(places, after_own) - 0.5)
    labelled = keyed.drop_nulls("label").group_by("key").agg(pl.min("row"))
    due = due.join(labelled, on="key", how="left", maintain_order="left")
    due = due.filter(pl.col("row").is_null() | (pl.col("row") > pl.col("place"))).drop("row")
    placed = facts.with_columns(place=np.arange(len(facts), dtype=np.float64))
    return pl.concat([placed, due], how="diagonal").sort("place", maintain_order=True).drop("place")


def expired(facts: pl.DataFrame) -> pl.DataFrame:
    """The change in the counts when these keys expire."""
    waiting = waiting_in(facts)
    moves = (("waiting", -1), ("expired", 1))
    rows = [(f"{word}\t{kind}", sign * n, 0) for word, sign in moves for kind, n in waiting.items()]
    return count_rows([*rows, ("expired\tkeys", facts["key"].n_unique(), 0)])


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
    is_blank = ~pl.col("features").str.contains(r'^\{"\d')
    order = "time" if timed else "event"
    for name, ranking in (
        ("features", pl.arg_sort_by(is_blank, order, "features", descending=True)),
        ("label", pl.arg_sort_by(pl.col("time") != EARLIEST, order, "label")),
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
    learned = changes.select("event", "key", features, label, sign=1.0, tested=is_first)
    retracted = changes.filter(~is_first).select(
        "event", "key", features=old_features, label=old_label, sign=-1.0, tested=False
    )
    training = pl.concat([retracted, learned]).sort("event", maintain_order=True)
    schema = pl.Struct(dict.fromkeys([*names, _SERVED], pl.String))
    unpacked = training["features"].str.json_decode(schema).struct.unnest()
    return TrainingBatch(
        unpacked.drop(_SERVED),
        training["label"],
        training["sign"].to_numpy(),
        training["tested"].to_numpy(),
        training["event"].to_numpy(),
        unpacked[_SERVED],
        # A replay numbers its blocks' keys, on a line before them.
        training["key"].str.split("\n").list.last(),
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
