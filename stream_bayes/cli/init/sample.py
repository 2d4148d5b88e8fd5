"""What sampled events hold, and the commented TOML drafted from them, with their text escaped."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from textwrap import wrap
from typing import Any, Literal, NamedTuple, Self

import polars as pl
from rich.table import Table

from stream_bayes import limits
from stream_bayes.cli.output import listing
from stream_bayes.errors import ConfigError, excerpt, some_of
from stream_bayes.events.conditions import parse_condition
from stream_bayes.events.events import read_events
from stream_bayes.events.json_records import DictRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.times import times_of
from stream_bayes.events.values import (
    Parsed,
    column_of,
    is_nested,
    number_of,
    text_of,
    truth_of,
    without_placeholders,
)
from stream_bayes.models.operator import all_hold

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_UNWRITABLE = re.compile(r"\$\{\w+\}|[\ud800-\udfff]")
_WIDTH = 96
Kind = Literal["yes or no", "time", "number", "category", "text", "name", "list", "secret"]
GUESS = "This is a guess: check it."
EVENT_NAME = r"event|eventname|action|eventtype|stage|step"
VARIANT_NAMES = (
    r"varia(nt|tion)(id|key)",
    r"varia(nt|tion)(name)?",
    r"arm|(test|ab)?group|bucket|version|treatment|cell",
)
UNIT_NAMES = (
    r"distinctid",
    r"userid",
    r"(customer|member|player|visitor|person|subscriber)(id)?|uid|user|unit",
    r"deviceid",
    r"accountid",
)
VARIANT_NAME, UNIT_NAME = "|".join(VARIANT_NAMES), "|".join([*UNIT_NAMES, "anonymousid"])
_OUTCOME_NAME = r"(is|has|did)?(conver|success|succeeded|ok|click|purchase|paid|sign|retention).*"
_GOALS = (
    *("order completed", "purchase", "order", "paid", "payment", "subscri"),
    *(r"conver|succe|^ok$|buy|bought", r"checkout|sign.?(ed.)?up", "click"),
)
_NO_GOAL = r"refund|cancel|fail|error|unpaid|unsubscri|unsuccess"
_MOST_FIELDS, _FIELDS_SHOWN = 500, 60
_MOST_CATEGORIES = 100
_MOSTLY = 0.9
_TIME_NAME = re.compile(r"(?i:time|date|(?<![a-z])(?:ts|at|day)$)|[a-z]At$")
_SECRET_NAME = re.compile(r"(?i)(?:token|secret|password|authorization|cookie|(?:api|write).?key)$")
_COUNT_NAME = re.compile(r"(?:(?<![a-z])c|C)ount$|^(?:n|num)_")
_EPOCH_OF_1990 = 631_152_000_000_000


class Setting(NamedTuple):
    key: str
    value: str | list[str] | dict[str, Any]
    comment: str = ""
    is_on: bool = True
    """A setting that is off is written commented out, as a suggestion."""


class Section(NamedTuple):
    name: str
    comment: str
    settings: Sequence[Setting]


def is_writable(text: str) -> bool:
    """In a config, `${NAME}` would read the environment."""
    return not _UNWRITABLE.search(text)


def key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def document(sections: Iterable[Section]) -> str:
    lines: list[str] = []
    for name, comment, settings in sections:
        lines += [*_comment(comment), *([f"[{name}]"] if name else [])]
        for setting in settings:
            line = f"{setting.key} = {_value(setting.value)}"
            lines += [*_comment(setting.comment), line if setting.is_on else f"# {line}"]
        lines.append("")
    return "\n".join(lines)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in wrap(_escaped(text), _WIDTH, break_long_words=False)]


def _value(value: str | list[str] | dict[str, Any]) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{name} = {_value(one)}' for name, one in value.items())} }}"
    # JSON's texts and lists are TOML's too. `main` has checked that the user's own are UTF-8.
    return _escaped(json.dumps(value, ensure_ascii=False))


def _escaped(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    share: float
    """The share of events that have this field."""
    values: Counter[str]
    needs_date_order: bool = False

    @property
    def is_usual(self) -> bool:
        return self.share >= _MOSTLY

    def commonest(self, most: int) -> list[str]:
        return [value for value, _ in self.values.most_common(most)]

    def is_called(self, pattern: str) -> bool:
        """Match the last part of its name, ignoring case and separators."""
        last = self.name.rpartition(".")[2]
        return bool(re.fullmatch(pattern, re.sub(r"[\s_-]", "", last.lower())))


@dataclass(frozen=True)
class Sample:
    events: Sequence[dict[str, Any]]
    fields: dict[str, Field]
    reading: ParseOptions

    @classmethod
    def of(cls, events: Sequence[dict[str, Any]], reading: ParseOptions) -> Self:
        values: defaultdict[str, list[Any]] = defaultdict(list)
        for event in events:
            for name, value in event.items():
                if value is not None and value != "":
                    values[name].append(value)
        commonest = set(sorted(values, key=lambda name: -len(values[name]))[:_MOST_FIELDS])
        fields = (
            _field(name, values[name], len(events), reading) for name in values if name in commonest
        )
        return cls(events, {field.name: field for field in fields if field.values}, reading)

    def usable(self, *kinds: Kind) -> Iterator[Field]:
        """The fields of these kinds that a config can name."""
        fields = (field for field in self.fields.values() if field.kind in kinds)
        return (field for field in fields if condition(field.name) is not None)

    def text(self, name: str | None) -> list[Any]:
        """A value per event, spelled as a model will see it. Without a name, each is empty."""
        if name is None:
            return [""] * len(self.events)
        column = column_of([event.get(name) for event in self.events], self.reading.decimal)
        return text_of(column, self.reading.decimal).to_list()

    def where(self, name: str, values: Collection[str]) -> "Sample":
        pairs = zip(self.events, self.text(name), strict=True)
        return self.of([event for event, value in pairs if value in values], self.reading)

    def rows(self, *names: str | None, meeting: Iterable[str] = ()) -> list[tuple[str, ...]]:
        """These fields of the events that have them all, and that meet the conditions."""
        parsed, options = [parse_condition(text) for text in meeting], ParseOptions()
        records = DictRecords(self.events, range(len(self.events)), options)
        met = all_hold(parsed, read_events(records, [one.field for one in parsed], options))
        rows = compress(zip(*map(self.text, names), strict=True), met)
        return [row for row in rows if None not in row]


def first(fields: Iterable[Field], *patterns: str) -> Field | None:
    """The first field that is called by the earliest pattern, outer fields before inner ones."""
    fields = sorted(fields, key=lambda field: field.name.count("."))
    return next((f for pattern in patterns for f in fields if f.is_called(pattern)), None)


def condition(field: str, sign: str = "", values: Sequence[str] = ()) -> str | None:
    """The simplest way to write exactly this in a config, or None if there is none."""
    for name in (field.strip(), f'"{field}"'):
        for quote in ("", '"', "'"):
            text = name + sign + "|".join(quote + value + quote for value in values)
            try:
                parsed = parse_condition(text)
            except ConfigError:
                continue
            meaning = (parsed.field.strip(), parsed.operator, parsed.values[: len(values)])
            if meaning == (field.strip(), sign, tuple(values)) and is_writable(text):
                return text
    return None


def yes_or_no(sample: Sample, *, named: bool) -> list[str]:
    """The condition for the field that holds an outcome, or for each that may, if no name tells.

    `named`: only if its name says so.
    """
    fields = [field for field in sample.usable("yes or no") if not field.is_called(VARIANT_NAME)]
    varying = [field for field in fields if field.is_usual and len(field.values) > 1 and not named]
    found = first(fields, _OUTCOME_NAME)
    return [str(condition(field.name)) for field in ([found] if found else varying)]


def choices(key: str, outcomes: list[str]) -> list[Setting]:
    """Where several fields may be the outcome, the user must choose."""
    comment = f"Any of these may be the outcome: {some_of(outcomes)}. Use one line."
    return [Setting(key, one, "" if at else comment, False) for at, one in enumerate(outcomes)]


def likeliest(values: Counter[str]) -> list[str]:
    """Those that read most like a success come first."""

    def rank(value: str) -> tuple[bool, int, bool, int]:
        fits = (place for place, goal in enumerate(_GOALS) if re.search(goal, value.lower()))
        is_bad = bool(re.search(_NO_GOAL, value.lower()))
        return is_bad, next(fits, len(_GOALS)), value.startswith("$"), -values[value]

    return sorted(values, key=rank)


def field_table(sample: Sample) -> Table:
    shown = sorted(sample.fields.values(), key=lambda field: -field.share)[:_FIELDS_SHOWN]
    rows: list[Sequence[str | int]] = [
        (
            excerpt(field.name, 50),
            field.kind,
            f"{field.share:4.0%}",
            len(field.values),
            "" if field.kind == "secret" else excerpt(", ".join(field.commonest(3)), 50),
        )
        for field in shown
    ]
    if hidden := len(sample.fields) - len(shown):
        rows.append((f"… and {hidden:,} rarer fields", "", "", "", ""))
    return listing(["field", "holds", "in", "values", "such as"], rows)


def _field(name: str, values: list[Any], events: int, reading: ParseOptions) -> Field:
    column = column_of(values, reading.decimal)
    text = text_of(column, reading.decimal).drop_nulls()
    most = _MOSTLY * len(text)
    numbers, times = number_of(column, reading.decimal), times_of(column, reading)
    is_number = numbers.values.count() + _doubts(numbers) >= most
    # Any number could be an epoch, so it has to look like a time in every way.
    if is_number:
        is_time = bool(_TIME_NAME.search(name)) and (times.values > _EPOCH_OF_1990).sum() >= most
    else:
        is_time = times.values.count() + _doubts(times) >= most
    kind: Kind
    if _SECRET_NAME.search(name) and truth_of(column).count() < most:
        kind = "secret"
    elif column.dtype == pl.String and is_nested(column).any():
        kind = "list"
    elif (truth := truth_of(column)).count() >= most and not _is_count(name, truth, numbers):
        kind = "yes or no"
    elif is_time:
        kind = "time"
    else:
        kind = "number" if is_number else _kind_of_text(text)
    if kind == "name":
        text = without_placeholders(text).drop_nulls()
    return Field(name, kind, len(text) / events, Counter(text.to_list()), _doubts(times) > 0)


def _is_count(name: str, truth: pl.Series, numbers: Parsed) -> bool:
    """A count may well be 0 or 1 nearly always."""
    others = numbers.values.filter(truth.is_null()).count()
    return others > 0 or bool(numbers.values.count() and _COUNT_NAME.search(name))


def _doubts(parsed: Parsed) -> int:
    return 0 if parsed.ambiguous is None else int(parsed.ambiguous.sum())


def _kind_of_text(text: pl.Series) -> Kind:
    distinct = text.n_unique()
    sizes = text.str.len_bytes()
    if (
        distinct <= _MOST_CATEGORIES
        and 2 * distinct <= max(len(text), 4)
        and (sizes <= limits.NAME_BYTES).all()
    ):
        return "category"
    # Scripts without spaces take three bytes a character.
    is_prose = text.str.contains(r"\S\s+\S+\s+\S") | (sizes > 2 * text.str.len_chars())
    return "text" if 2 * is_prose.sum() > len(text) else "name"
