"""Delayed labels: a stream-stream join of features and labels on a key.

A key's state is its earliest features and its latest label. Whenever that pair changes, the old
example is retracted and the new one is learned. A default label gives way to any other.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np
import polars as pl

from stream_bayes.models.classifier.replica import count_rows
from stream_bayes.models.classifier.training import FirstAnswer, TrainingBatch
from stream_bayes.settings import EARLIEST

DEFAULT = "default"
"""In a fact's `served`, it marks a default label."""
_NO_FEATURES = "{}"
_SERVED = "served"
_EXAMPLES = {
    **dict.fromkeys(("key", "features", "label"), pl.String),
    "event": pl.Int64,
    "sign": pl.Float64,
    "tested": pl.Boolean,
}


class KeyState(NamedTuple):
    """It is stored as a line for each part: a time, a tab, a letter and JSON."""

    features: str | None = None
    features_time: int = EARLIEST
    label: str | None = None
    label_time: int = EARLIEST
    """`EARLIEST` for a default label."""
    answer: str | None = None
    """Its `FirstAnswer`."""

    @classmethod
    def decode(cls, text: str) -> Self:
        lines = (line.partition("\t") for line in text.split("\n"))
        parts = {fact[0]: (fact[1:], int(time)) for time, _, fact in lines}
        features, label, answer = (parts.get(letter, (None, EARLIEST)) for letter in "FLA")
        name = label[0] and msgspec.json.decode(label[0])["label"]
        return cls(features[0], features[1], name, label[1], answer[0])

    def encode(self) -> str:
        label = self.label and msgspec.json.encode({"label": self.label}).decode()
        parts = (self.features_time, "F", self.features), (self.label_time, "L", label)
        lines = (*parts, (EARLIEST, "A", self.answer))
        return "\n".join(sorted(f"{time}\t{letter}{part}" for time, letter, part in lines if part))

    def after(self, time: int, features: str | None, label: str | None, timed: bool) -> Self:
        """Values break ties in time, so the order of events doesn't matter."""
        new = self
        if features is not None and (self.features is None or self._yields(features, time, timed)):
            new = new._replace(features=features, features_time=time)
        is_later = (time, label or "") > (self.label_time, self.label or "")
        if label is not None and (is_later or (not timed and time != EARLIEST)):
            new = new._replace(label=label, label_time=time)
        return new

    def _yields(self, features: str, time: int, timed: bool) -> bool:
        """Features without a value give way to any with one."""
        held = self.features or ""
        if (has_values := features[2:3].isdigit()) != held[2:3].isdigit():
            return has_values
        return timed and (time, features) < (self.features_time, held)


States = dict[str, KeyState]


def decoded(stored: Mapping[str, str] | pl.DataFrame) -> States:
    if isinstance(stored, pl.DataFrame):
        stored = dict(stored.select("key", "facts").iter_rows())
    return {key: KeyState.decode(text) for key, text in stored.items()}


def encoded(states: States) -> pl.DataFrame:
    """As the store takes them. A key ages from `since`."""
    rows = [(key, s.encode(), max(s.features_time, s.label_time)) for key, s in states.items()]
    return pl.DataFrame(
        rows, {"key": pl.String, "facts": pl.String, "since": pl.Int64}, orient="row"
    )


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
    return pl.DataFrame(columns).with_row_index("event")


def join(
    new: pl.DataFrame, stored: States, names: Sequence[str], timed: bool, rename: Mapping[str, str]
) -> tuple[TrainingBatch, States]:
    """Apply the `arrivals` to their keys' states, in order. Gives what that teaches, and all."""
    states, examples = dict(stored), []
    for event, key, time, features, label in new.iter_rows():
        before = states.get(key) or KeyState()
        after = before.after(time, features, label, timed)
        if key is not None:
            states[key] = after
        old, now = (
            (one.features, rename.get(one.label or "", one.label)) for one in (before, after)
        )
        if None not in now and now != old:
            # A replay numbers its blocks' keys, on a line before them.
            own = key and key.rpartition("\n")[2]
            if None not in old:
                examples.append((own, *old, event, -1.0, False))
            examples.append((own, *now, event, 1.0, None in old))
    keys, packed, labels, *others = pl.DataFrame(examples, _EXAMPLES, orient="row")
    events, signs, tested = (column.to_numpy() for column in others)
    fields = pl.Struct(dict.fromkeys([*names, _SERVED], pl.String))
    unpacked = packed.str.json_decode(fields).struct.unnest()
    served = unpacked.drop_in_place(_SERVED)
    return TrainingBatch(unpacked, labels, signs, tested, events, served, keys), states


def answers_in(states: States, rename: Mapping[str, str]) -> dict[str, FirstAnswer]:
    decode = msgspec.json.Decoder(FirstAnswer).decode
    answers = {key: decode(state.answer) for key, state in states.items() if state.answer}
    rename_answers(answers, rename)
    return answers


def rename_answers(answers: Mapping[str, FirstAnswer], rename: Mapping[str, str]) -> None:
    for answer in answers.values() if rename else ():
        for chances in answer.chances.values():
            for old in chances.keys() & rename.keys():
                chances[rename[old]] = chances.get(rename[old], 0) + chances.pop(old)


def with_answers(states: States, answers: Mapping[str, FirstAnswer]) -> States:
    return states | {
        key: states[key]._replace(answer=msgspec.json.encode(answers[key]).decode())
        for key in states.keys() & answers.keys()
    }


def waiting_since(states: States) -> dict[str, int]:
    """By key, the time of the features that have no label."""
    return {key: state.features_time for key, state in states.items() if state.label is None}


def with_defaults(
    facts: pl.DataFrame, stored: States, label: str, within: int, reached: int
) -> pl.DataFrame:
    """The facts, and a default label for each key that has waited `within` by the time `reached`.

    Each comes just before the first fact that is past its deadline, so the model learns in the
    order of time however long the batch is.
    """
    since = waiting_since(stored)
    earliest_rows, label_rows = dict.fromkeys(since, 0), dict[str, int]()
    for row, (key, time, given) in enumerate(facts.select("key", "time", "label").iter_rows()):
        if given is not None:
            label_rows.setdefault(key, row)
        elif key is not None and (key in since or key not in stored):
            since[key] = min(time, since.get(key, time))
            earliest_rows.setdefault(key, row + 1)  # Features that came late are overdue at once.
    times, due = facts["time"].cum_max().to_list(), []
    for deadline, key in sorted((time + within, key) for key, time in since.items()):
        row = max(bisect_left(times, deadline), earliest_rows[key])
        if deadline <= reached and row <= label_rows.get(key, row):
            due.append({"key": key, "time": deadline, "place": row - 0.5})
    if not due:
        return facts
    defaults = pl.DataFrame(due).with_columns(label=pl.lit(label), served=pl.lit(DEFAULT))
    placed = facts.with_columns(place=np.arange(len(facts), dtype=np.float64))
    both = pl.concat([placed, defaults], how="diagonal")
    return both.sort("place", maintain_order=True).drop("place")


def waiting(states: States, sign: int = 1, word: str = "waiting") -> Iterable[tuple[str, int, int]]:
    """Counts of the keys that have only features, and of those that have only a label."""
    yield f"{word}\tfeatures", sign * sum(state.label is None for state in states.values()), 0
    yield f"{word}\tlabels", sign * sum(state.features is None for state in states.values()), 0


def expired(gone: pl.DataFrame) -> pl.DataFrame:
    """The change in the counts when these keys expire."""
    states = decoded(gone)
    keys = ("expired\tkeys", len(states), 0)
    return count_rows([*waiting(states, -1), *waiting(states, word="expired"), keys])
