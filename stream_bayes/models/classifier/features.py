"""An event's features, as a text, a category or a bin for each of a layout's fields."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.errors import InputError
from stream_bayes.events.dicts import DictRecords
from stream_bayes.events.events import Events, read_events
from stream_bayes.events.reading import Reading
from stream_bayes.events.records import Fault
from stream_bayes.events.values import mask_of
from stream_bayes.models.classifier.layout import Layout
from stream_bayes.models.classifier.values import bin_of, bins_in

Decimals = Sequence[Literal[".", ","] | None]
"""The decimal marks of a model's sources."""

# Decimals have several spellings, and NULs and lone surrogates are mended or refused.
_DECIMAL = re.compile(r"\s*-?[0-9]+[.,][0-9eE+-]+\s*")
_UNSOUND = re.compile("[\0\ud800-\udfff]")
_MOST_BYTES_A_CHARACTER = 4


def feature_faults(layout: Layout, events: Events) -> Iterator[Fault]:
    for field in layout.texts:
        yield from events.nested_faults(field)
        too_long = events.text(field).str.len_bytes() > limits.TEXT_BYTES
        yield Fault(f"{field} is over {limits.TEXT_BYTES:,} bytes", mask_of(too_long))
    for field in layout.categories:
        yield from events.name_faults(field)
    for field in layout.numbers:
        yield from events.number_faults(field)


def features_in(layout: Layout, events: Events) -> pl.DataFrame:
    """A column for each feature, named by its number."""
    columns = [events.text(field) for field in (*layout.texts, *layout.categories)]
    columns += [bins_in(events.number(field)) for field in layout.numbers]
    return pl.DataFrame({str(table): column for table, column in enumerate(columns)})


def features_of(layout: Layout, values: Sequence[Any], decimals: Decimals) -> Sequence[str | None]:
    """One event's row of `features_in`, from its value for each feature.

    Building columns costs many times more than predicting, so values that are read alike under
    every decimal mark, and can't be faults, skip it.
    """
    first, last = len(layout.texts), len(layout.texts) + len(layout.categories)
    texts, names, numbers = values[:first], values[first:last], values[last:]
    if all(
        [*map(_is_plain_text, texts), *map(_is_plain_name, names), *map(_is_plain_number, numbers)]
    ):
        bins = [None if number is None else str(bin_of(number)) for number in numbers]
        return [*texts, *map(_spelled, names), *bins]
    rows = []
    for decimal in decimals:
        events = _decoded(dict(zip(layout.features, values, strict=True)), Reading(decimal=decimal))
        _raise_first(feature_faults(layout, events))
        rows.append(features_in(layout, events).row(0))
    for field, *readings in zip(layout.features, *rows, strict=True):
        if len(set(readings)) > 1:
            raise InputError(f"{field}: the model's sources differ in `decimal`. Send a number.")
    return rows[0]


def check_name(field: str, value: Any) -> Any:
    """The value, if it can be a label or an id."""
    if not (_is_plain_name(value) and _spelled(value)):
        events = _decoded({field: value}, Reading())
        _raise_first([*events.missing_faults(field), *events.name_faults(field)])
    return value


def _decoded(values: dict[str, Any], reading: Reading) -> Events:
    """One event, from its values by field."""

    def read(part: dict[str, Any]) -> Events:
        return read_events(DictRecords([part], np.zeros(1), reading), list(part), reading)

    events = read(values)
    if events.faults:
        for field, value in values.items():
            _raise_first(
                Fault(f"{field}: {why}", mask) for why, mask in read({field: value}).faults
            )
        _raise_first(events.faults)
    return events


def _raise_first(faults: Iterable[Fault]) -> None:
    for fault in faults:
        if fault.mask.any():
            raise InputError(f"{fault.reason}.")


def _is_plain_name(value: Any) -> bool:
    if type(value) is str:
        short = len(value) <= limits.NAME_BYTES // _MOST_BYTES_A_CHARACTER
        sound = short and value.isprintable() and unicodedata.is_normalized("NFC", value)
        return sound and not _DECIMAL.fullmatch(value)
    return value is None or (type(value) in (int, bool) and abs(value) < 2**63)


def _is_plain_text(value: Any) -> bool:
    if type(value) is str:
        short = len(value) <= limits.TEXT_BYTES // _MOST_BYTES_A_CHARACTER
        return short and not (_UNSOUND.search(value) or _DECIMAL.fullmatch(value))
    return value is None


def _is_plain_number(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and abs(value) < 1e300)


def _spelled(name: str | int | None) -> str | None:
    if isinstance(name, str):
        return name.strip() or None
    return None if name is None else str(name).lower()
