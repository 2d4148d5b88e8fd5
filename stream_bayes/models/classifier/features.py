"""An event's features, as a text, a category or a bin for each field of the schema."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.errors import InputError, prefixed
from stream_bayes.events.dicts import DictRecords
from stream_bayes.events.events import Events, read_events
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.records import Rejection
from stream_bayes.events.values import mask_of
from stream_bayes.models.classifier.schema import FeatureSchema
from stream_bayes.models.classifier.values import bin_of, bins_in

_Result = TypeVar("_Result")
Decimals = Sequence[Literal[".", ","] | None]
"""The decimal marks of a model's sources."""

# These need the full parser: it normalises decimals, NULs and lone surrogates, or rejects them.
_DECIMAL = re.compile(r"\s*-?[0-9]+[.,][0-9eE+-]+\s*")
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")
_MOST_BYTES_A_CHARACTER = 4


def feature_rejections(schema: FeatureSchema, events: Events) -> Iterator[Rejection]:
    for field in schema.texts:
        yield from events.nested_rejections(field)
        too_long = events.text(field).str.len_bytes() > limits.TEXT_BYTES
        yield Rejection(f"{field} is over {limits.TEXT_BYTES:,} bytes", mask_of(too_long))
    for field in schema.categories:
        yield from events.name_rejections(field)
    for field in schema.numbers:
        yield from events.number_rejections(field)


def features_in(schema: FeatureSchema, events: Events) -> pl.DataFrame:
    """A column for each feature, named by its number."""
    columns = [events.text(field) for field in (*schema.texts, *schema.categories)]
    columns += [bins_in(events.number(field)) for field in schema.numbers]
    return pl.DataFrame(dict(zip(schema.columns, columns, strict=True)))


def features_of(
    schema: FeatureSchema, values: Sequence[Any], decimals: Decimals
) -> Sequence[str | None]:
    """One event's row of `features_in`, from its value for each feature.

    Building columns costs ten times more than predicting. So it is skipped when every value is
    plain: sure to be valid, and the same under every decimal mark.
    """
    first, last = len(schema.texts), len(schema.texts) + len(schema.categories)
    texts, names, numbers = values[:first], values[first:last], values[last:]
    if all(
        [*map(_is_plain_text, texts), *map(_is_plain_name, names), *map(_is_plain_number, numbers)]
    ):
        bins = [None if number is None else str(bin_of(number)) for number in numbers]
        return [*texts, *map(_canonical, names), *bins]
    rows = []
    for decimal in decimals:
        events = _decoded(
            dict(zip(schema.features, values, strict=True)), ParseOptions(decimal=decimal)
        )
        _raise_first(feature_rejections(schema, events))
        rows.append(features_in(schema, events).row(0))
    for field, *parsed in zip(schema.features, *rows, strict=True):
        if len(set(parsed)) > 1:
            raise InputError(f"{field}: the model's sources differ in `decimal`. Send a number.")
    return rows[0]


def check_name(field: str, value: Any) -> Any:
    """The value, if it can be a label or an id."""
    if not (_is_plain_name(value) and _canonical(value)):
        events = _decoded({field: value}, ParseOptions())
        _raise_first([*events.missing_rejections(field), *events.name_rejections(field)])
    return value


def name_read(field: str, value: Any, decimal: Literal[".", ","] | None) -> str:
    """A label or an id, as it is counted."""
    if _is_plain_name(check_name(field, value)):
        return str(_canonical(value))
    return str(_decoded({field: value}, ParseOptions(decimal=decimal)).text(field)[0])


def predicted_for(features: Any, predict: Callable[[Any], _Result]) -> _Result | list[_Result]:
    """One result for a dict, and a list for a list."""
    if isinstance(features, Mapping):
        return predict(features)
    if not isinstance(features, list | tuple):
        raise InputError(f"features: give a dict or a list of them, not {type(features).__name__}.")
    results = []
    for index, one in enumerate(features):
        with prefixed(f"item {index}: ", InputError):
            results.append(predict(one))
    return results


def _decoded(values: dict[str, Any], options: ParseOptions) -> Events:
    """One event, from its values by field."""

    def read(part: dict[str, Any]) -> Events:
        return read_events(DictRecords([part], np.zeros(1), options), list(part), options)

    events = read(values)
    if events.rejections:
        for field, value in values.items():
            _raise_first(
                Rejection(f"{field}: {why}", mask) for why, mask in read({field: value}).rejections
            )
        _raise_first(events.rejections)
    return events


def _raise_first(rejections: Iterable[Rejection]) -> None:
    for rejection in rejections:
        if rejection.mask.any():
            raise InputError(f"{rejection.reason}.")


def _is_plain_name(value: Any) -> bool:
    if type(value) is str:
        short = len(value) <= limits.NAME_BYTES // _MOST_BYTES_A_CHARACTER
        valid = short and value.isprintable() and unicodedata.is_normalized("NFC", value)
        return valid and not _DECIMAL.fullmatch(value)
    return value is None or (type(value) in (int, bool) and abs(value) < 2**63)


def _is_plain_text(value: Any) -> bool:
    if type(value) is str:
        short = len(value) <= limits.TEXT_BYTES // _MOST_BYTES_A_CHARACTER
        return short and not (_INVALID_CHARACTER.search(value) or _DECIMAL.fullmatch(value))
    return value is None


def _is_plain_number(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and abs(value) < 1e300)


def _canonical(name: str | int | None) -> str | None:
    if isinstance(name, str):
        return name.strip() or None
    return None if name is None else str(name).lower()
