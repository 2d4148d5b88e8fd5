"""Which rows a report holds: a ranking, a search, or as many as there is room for."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, did_you_mean
from stream_bayes.report import NO_VALUE, Figure, ModelReport, Row, declarations
from stream_bayes.settings import MICROSECONDS, parse_duration, setting_named

_Report = TypeVar("_Report", bound=ModelReport)
NEEDS_TIME = (
    "needs to know when events happened. "
    'Name the source\'s time field: --time FIELD, or time = "FIELD".'
)


class InapplicableError(ConfigError):
    """What was asked means nothing for one model, though it may for others."""

    def __init__(self, message: str, reason: str = "") -> None:
        """`reason` follows "Its rows are left out, as"."""
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, kw_only=True)
class RowSelection:
    """The group and the search apply first, then the ranking, then `most`."""

    group: tuple[tuple[str, str | None], ...] = ()
    """Fields that a row's group must have, each with exactly its value."""
    search: str | None = None
    """Words that must all be in a row's group, in any letter case. In a ranking, rows with
    that very name come first."""
    sort: str | None = None
    """A figure, highest first, or a field of the group, from A to Z. Nulls come last."""
    top: int | None = None
    bottom: int | None = None
    """The last of that order, last first; beside `top`, they follow in its order."""
    by_interval: bool = False
    """Without `sort`: the top by `low` and the bottom by `high`, in place of `map`."""
    most: int | None = None
    """Only so many: the first of a ranking, or else those with most trials, in their order."""
    for_metrics: bool = False
    """Of a rate, what `max_series` has room for: in alarm or conflict first, then the
    busiest. Other kinds keep all their rows, the busiest first."""

    def __post_init__(self) -> None:
        for name, count in (("top", self.top), ("bottom", self.bottom)):
            if count is not None and not (isinstance(count, int) and count >= 1):
                raise ConfigError(f"{name}: give a whole number of 1 or more.")

    @property
    def sorted_by(self) -> str | None:
        if self.sort or not (self.top or self.bottom):
            return self.sort
        return ("low" if self.top else "high") if self.by_interval else "map"

    @property
    def to_compute(self) -> "RowSelection":
        """Of experiments, the least that this choice can be made from: none, one or all."""
        if self == NO_ROWS:
            return self
        return RowSelection(group=tuple(pair for pair in self.group if pair[0] == "experiment"))

    def places(
        self,
        row_type: type[Row],
        groups: pl.DataFrame,
        sizes: pl.Series,
        figure: Callable[[str], pl.Series],
    ) -> tuple[list[int], int | None]:
        """The chosen rows, and how many the search finds, if there is one.

        `groups` has a column for each field, and `figure` gives the others.
        """
        self._check(row_type, groups.columns)
        rows = pl.DataFrame({"size": sizes}).with_row_index("place")
        if field := self.sorted_by:
            named = dict(zip(_sort_names(row_type, groups.columns), groups, strict=True))
            key = _in_natural_order(named[field]) if field in named else figure(field)
            rows = rows.with_columns(key=key.fill_nan(None) if key.dtype.is_float() else key)
            is_cautious = self.by_interval and not self.sort
            rows = rows.with_columns(from_below=figure("high") if is_cautious else "key")
        words = (self.search or "").lower().split()
        is_exact = [_lowered(column) == " ".join(words) for column in groups if words]
        whole_name = pl.concat_str([*map(_lowered, groups)] or [pl.lit("")], separator="/")
        rows = rows.with_columns(exact=pl.any_horizontal(False, *is_exact)).filter(
            True,
            *(pl.lit(groups[name]).eq_missing(pl.lit(to, pl.String)) for name, to in self.group),
            *(whole_name.str.contains(word, literal=True) for word in words),
        )
        matches = len(rows) if self.search else None
        if field:
            return self._ranked(rows)[: self.most], matches
        if self.most is not None:
            rows = rows.sort("size", descending=True, maintain_order=True)[: self.most]
        return rows["place"].sort().to_list(), matches

    def applied(
        self, report: _Report, rows: Sequence[Row], among: int, matches: int | None = None
    ) -> _Report:
        """The report with the chosen rows, saying that they are not all."""
        warnings, left_out = report.warnings, among - len(rows)
        if left_out and self.most and self == RowSelection(most=self.most):
            shown = f"Of {among:,} rows, these are the {len(rows):,} with most trials."
            warnings = [*warnings, shown]
        return msgspec.structs.replace(
            report,
            matches=matches,
            rows=rows,
            rows_left_out=left_out,
            sorted_by=self.sorted_by,
            warnings=warnings,
        )

    def _check(self, row_type: type[Row], group_fields: Sequence[str]) -> None:
        for name, _ in self.group:
            if name not in group_fields:
                hint = did_you_mean(name[:100], group_fields)
                raise ConfigError(f'group: the groups have no field "{name[:100]}".{hint}')
        known = [*plain_figures(row_type), *_sort_names(row_type, group_fields)]
        if (field := self.sorted_by) and field not in known:
            hint = did_you_mean(field[:100], known)
            raise InapplicableError(
                f'sort: the rows have no field "{field[:100]}".{hint}', f'they have no "{field}"'
            )

    def _ranked(self, rows: pl.DataFrame) -> list[int]:
        def first(among: pl.DataFrame, key: str, count: int | None) -> list[int]:
            descending = (key == "key") == (among[key].dtype != pl.String)
            # Of equals, the row with more data behind it comes first.
            keys = {"exact": True, key: descending, "size": True, "place": False}
            order = among.sort(*keys, descending=list(keys.values()), nulls_last=True)
            return order["place"][: min(count or len(order), len(order))].to_list()

        if not self.bottom:
            return first(rows, "key", self.top)
        if not self.top:
            return first(rows, "from_below", self.bottom)
        top = first(rows, "key", self.top)
        others = rows.filter(~pl.col("place").is_in(top))
        return top + first(others, "from_below", self.bottom)[::-1]


class Lookback(NamedTuple):
    """In microseconds. A period includes its start and not its end."""

    since: int | None
    until: int | None
    step: int | None


@dataclass(frozen=True)
class PeriodSelection:
    """A past period, as the user wrote it. It includes `since` and not `until`."""

    since: str | date | None = None
    until: str | date | None = None
    step: str | None = None
    """A row for each period of this length."""

    def __bool__(self) -> bool:
        return any((self.since, self.until, self.step))

    def parsed(self, parse_time: Callable[[Any], int], *, timed: bool) -> Lookback | None:
        if not self:
            return None
        if not timed:
            setting = next(name for name, value in vars(self).items() if value)
            raise InapplicableError(f"{setting}: {NEEDS_TIME}", "its events have no times")
        with setting_named("since"):
            since = parse_time(self.since) if self.since else None
        with setting_named("until"):
            until = parse_time(self.until) if self.until else None
            if since is not None and until is not None and until <= since:
                raise ConfigError("it must be after `since`, as a period doesn't include its end.")
        with setting_named("step"):
            step = parse_duration(str(self.step)) if self.step else None
            if step and step % MICROSECONDS:
                raise ConfigError("give a whole number of seconds.")
        return Lookback(since, until, step)


NO_PERIOD = PeriodSelection()
ALL_ROWS = RowSelection()
NO_ROWS = RowSelection(most=0)
FOR_METRICS = RowSelection(for_metrics=True)


@cache
def plain_figures(row_type: type[Row]) -> list[str]:
    """The declared figures that are one value each, and so can be sorted by or fill a cell."""
    hints = get_type_hints(row_type)
    return [
        name
        for name, declared in declarations(row_type).items()
        if isinstance(declared, Figure) and _is_plain(hints[name])
    ]


def _is_plain(hint: Any) -> bool:
    if get_origin(hint) in (Union, UnionType):
        return all(map(_is_plain, get_args(hint)))
    return get_origin(hint) is Literal or hint in (int, float, bool, str, datetime, NoneType)


def row_type_of(report: ModelReport) -> type[Row]:
    found: type[Row] = get_args(get_type_hints(type(report))["rows"])[0]
    return type(report.rows[0]) if report.rows else found


def selected(report: _Report, selection: RowSelection) -> _Report:
    """Choose among rows that are built already. A rate chooses before it builds them."""
    rows = report.rows
    if selection == ALL_ROWS or not rows:
        return report
    if selection.for_metrics:
        return selection.applied(report, sorted(rows, key=lambda row: -row.size), len(rows))
    fields = list(dict.fromkeys(field for row in rows for field in row.group))

    def figure(name: str) -> pl.Series:
        values: list[Any] = [getattr(row, name) for row in rows]
        return pl.Series(values, strict=False)

    if selection.most is not None and selection == RowSelection(most=selection.most):
        places = _largest_together(rows, selection.most)
        return selection.applied(report, [rows[place] for place in places], len(rows))
    names = pl.DataFrame(
        [pl.Series(one, [row.group.get(one) for row in rows], pl.String) for one in fields]
    )
    sizes = pl.Series(np.array([row.size for row in rows]))
    places, matches = selection.places(row_type_of(report), names, sizes, figure)
    return selection.applied(report, [rows[place] for place in places], len(rows), matches)


def _largest_together(rows: Sequence[Row], most: int) -> list[int]:
    """The rows with most trials, in their order. An experiment's rows stay together."""
    together: defaultdict[object, list[int]] = defaultdict(list)
    for place, row in enumerate(rows):
        together[row.group["experiment"] if "experiment" in row.own_labels else place].append(place)
    kept: list[int] = []
    for places in sorted(together.values(), key=lambda some: -sum(rows[at].size for at in some)):
        if len(kept) < most:
            kept += places
    return sorted(kept)


def _lowered(names: pl.Series) -> pl.Expr:
    return pl.lit(names).fill_null(NO_VALUE).str.to_lowercase()


def _sort_names(row_type: type[Row], group_fields: Sequence[str]) -> list[str]:
    """As in a frame, a field that has a figure's name, such as `map`, is `by_map`."""
    return [f"by_{field}" if field in declarations(row_type) else field for field in group_fields]


def _in_natural_order(names: pl.Series) -> pl.Series:
    """With numbers padded, so that i9 sorts before i10."""
    padded = names.str.to_lowercase().str.replace_all("[0-9]+", "0" * 20 + "$0")
    return padded.str.replace_all("0*([0-9]{20,})", "$1")
