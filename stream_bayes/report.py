"""What a report is made of. A figure is declared once; every output reads that declaration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, get_args, get_type_hints

import msgspec

from stream_bayes.errors import ConfigError, did_you_mean

Unit = Literal[
    "count", "amount", "rate", "chance", "difference", "change", "weight", "number", "word"
]
"""How a figure is shown: a rate is a percentage, and so is a chance, which is never rounded to
a certainty. A difference is in signed percentage points, a change is a signed percentage, and a
weight has a bar. An amount is in the user's own unit; see also `Part.is_share`."""

Columns = tuple[str | tuple[str, str], ...]
StateType = Literal["alarm", "decision", "split", "check", "drift", "unlearn", "source"]
Group = dict[str, str | None]
NO_VALUE = "(none)"
"""Stands for a null group value wherever only text will do."""
_ROWS_IN_A_REPR = 200


def group_name(group: Group) -> str:
    """Its values alone: `acme/card`."""
    return "/".join([NO_VALUE if value is None else value for value in group.values()])


def group_phrases(group: Group) -> list[str]:
    """For a sentence: `provider acme`, `method card`."""
    return [f"{field} {NO_VALUE if value is None else value}" for field, value in group.items()]


@dataclass(frozen=True)
class Figure:
    meaning: str
    unit: Unit
    heading: str | None
    metric: str | bool
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Label:
    meaning: str
    name: str


def figure(
    meaning: str,
    unit: Unit = "number",
    *,
    heading: str | None = None,
    metric: str | bool = True,
    **labels: str,
) -> msgspec.Meta:
    """Declare a figure. Its metric is `stream_bayes_<kind>_<field>`, unless `metric` renames it
    or is False. A word is exported as 1, with the word in a label named after the field."""
    declared = Figure(meaning, unit, heading, metric, labels)
    return msgspec.Meta(description=meaning, extra={"declared": declared})


def label(meaning: str, name: str) -> msgspec.Meta:
    """Declare a metric label: a text, a list of texts, or the keys of a dict of parts."""
    return msgspec.Meta(description=meaning, extra={"declared": Label(meaning, name)})


class Part(msgspec.Struct, kw_only=True):
    """A piece of a report: declared figures and labels, and further parts."""

    @property
    def size(self) -> int:
        """How much data is behind it. Where not all parts fit, the largest are shown."""
        return 0

    @property
    def is_share(self) -> bool:
        """If not, its rates and differences are amounts, such as money, and no percentages."""
        return True


@cache
def declarations(part: type[Part]) -> dict[str, Figure | Label]:
    hints = get_type_hints(part, include_extras=True)
    return {
        name: meta.extra["declared"]
        for name in part.__struct_fields__
        for meta in get_args(hints[name])
        if isinstance(meta, msgspec.Meta) and meta.extra
    }


class Row(Part, kw_only=True):
    """The figures of one group."""

    own_labels: ClassVar[tuple[str, ...]] = ()
    """Group keys that the model names itself. The others are the user's `by` fields."""
    shown: ClassVar[Columns] = ()
    """The fields that a table shows. A pair is an interval, headed as its first field is."""

    group: Group

    @property
    def flag(self) -> str | None:
        """The one word that a summary shows beside it, such as its verdict."""
        return None

    def sentence(self) -> str:
        """Its figures in a few words, for a message."""
        named = [name for name in self.shown if isinstance(name, str)]
        values = [getattr(self, name) for name in named]
        shown = [round(value, 3) if isinstance(value, float) else value for value in values]
        return ", ".join(f"{name} {value}" for name, value in zip(named, shown, strict=True))


@dataclass(frozen=True)
class Table:
    """Parts of one type, with the fields to show and the sentences that go under them."""

    parts: Sequence[Part]
    columns: Sequence[str | tuple[str, str]]
    title: str = ""
    notes: Sequence[str] = ()
    in_title: Sequence[str] = ()
    """Keys of the rows' groups that the title gives already."""
    in_order: bool = False
    """Whether it is a ranking, so that the first rows matter most, and not the largest."""


class Curve(msgspec.Struct, kw_only=True):
    """The history of a group's figures: columns of equal length, oldest point first."""

    group: Group
    columns: dict[str, list[Any]]


class ModelReport(Part, kw_only=True):
    """What every kind of model reports. A kind adds its own `rows`, and whatever else it has."""

    summarizes_rows: ClassVar[bool] = True
    """Whether a one-screen summary has its rows, beside its headlines."""

    kind: str = ""
    events: Annotated[int, figure("Events counted", "count", metric=False)] = 0
    rejected: Annotated[int, figure("Events set aside", "count", metric=False)] = 0
    rejects: Annotated[dict[str, int], figure("`rejected`, by reason", metric=False)] = {}
    skipped: Annotated[int, figure("Events that are not for this model", "count", metric=False)] = 0
    duplicates: Annotated[int, figure("Events whose `id` had been seen", "count", metric=False)] = 0
    late: Annotated[int, figure("Events later than `lateness`", "count", metric=False)] = 0
    as_of: Annotated[
        datetime | None,
        figure("The watermark: how far its events are complete", metric="as_of_timestamp_seconds"),
    ] = None
    newest_events: Annotated[
        dict[str, datetime], figure("By source, the time of its newest event", metric=False)
    ] = {}
    stopped: Annotated[str | None, figure("Why it no longer counts, if so", metric=False)] = None
    warnings: Annotated[list[str], figure("What a reader should know", metric=False)] = []
    sorted_by: Annotated[str | None, figure("What the rows are ranked by", metric=False)] = None
    rows_left_out: Annotated[int, figure("Rows that were not asked for", "count", metric=False)] = 0
    matches: Annotated[int | None, figure("Rows that `search` finds", "count", metric=False)] = None
    rows: Sequence[Row] = ()

    def tables(self) -> list[Table]:
        return [Table(self.rows, self.rows[0].shown)] if self.rows else []

    def review(self) -> list[Table]:
        """Its tables for a reader who can ask for more."""
        return self.tables()

    def headlines(self, name: str) -> list[tuple[str, str]]:
        """What matters most, for a one-screen summary: each a subject, and what is said of it."""
        return []

    def write_up(self) -> list[tuple[Row, dict[str, Any]]]:
        """Its rows, each with the columns that a reader needs who has nothing else."""
        return [(row, {"as_of": self.as_of}) for row in self.rows]

    def ranking(self) -> Table:
        """Chosen rows as one table, with the figure that they are sorted by."""
        columns = self.rows[0].shown if self.rows else ()
        shown = {
            one for column in columns for one in ([column] if isinstance(column, str) else column)
        }
        if self.rows and self.sorted_by in declarations(type(self.rows[0])).keys() - shown:
            columns = (*columns, str(self.sorted_by))
        return Table(self.rows, columns, in_order=self.sorted_by is not None)

    def __repr__(self) -> str:
        if len(self.rows) <= _ROWS_IN_A_REPR:
            return super().__repr__()
        return f"<{type(self).__name__} of {self.events:,} events, with {len(self.rows):,} rows>"


class Report(msgspec.Struct):
    """Every model's figures, by the model's name."""

    models: dict[str, ModelReport]

    def __getitem__(self, name: str) -> ModelReport:
        if name not in self.models:
            raise ConfigError(f'there is no model "{name}".{did_you_mean(name, self.models)}')
        return self.models[name]

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    def to_dict(self) -> dict[str, Any]:
        """What `to_json` gives, as dicts and lists."""
        plain: dict[str, Any] = msgspec.json.decode(self.to_json())
        return plain


class SourceHealth(msgspec.Struct, kw_only=True):
    models: list[str]
    lag: int | None = None
    """Records (bytes, for files) that this worker has yet to read; None when unknown."""
    events_per_second: float = 0.0
    problem: str | None = None


class DestinationHealth(msgspec.Struct):
    waiting: int = 0
    dropped: int = 0
    set_aside: int = 0
    problem: str | None = None
    """Why this worker's last attempt failed."""


class Health(msgspec.Struct, kw_only=True):
    """How one worker is doing. Unlike a report, it differs from worker to worker."""

    ready: bool
    sources: dict[str, SourceHealth]
