"""An event's features: a text, a category or a number for each field of the schema.

Also, telling a misspelt feature or label from one that is merely new.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from operator import eq
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.errors import InputError
from stream_bayes.events.events import Events, read_events
from stream_bayes.events.json_records import DictRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.records import Rejection
from stream_bayes.events.values import mask_of
from stream_bayes.models.classifier.schema import EXACT, FeatureSchema, Values

Decimals = Sequence[Literal[".", ","] | None]
"""The decimal marks of a model's sources."""

# These need the full parser: it normalises decimals, NULs and lone surrogates, or rejects them.
_DECIMAL = re.compile(r"\s*-?[0-9]+[.,][0-9eE+-]+\s*")
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")
_MOST_BYTES_A_CHARACTER = 4

_SEPARATORS = re.compile(r"[\s_-]")
_LETTERED = re.compile(r"(?<=[\s_-])\w$")
# In a shorter name, another first letter makes another word: `age` and `page`.
_SHORTEST_WITH_ANY_EDIT = 5
_SHORTEST_WITH_AN_EDIT = 3
_MOST_LABELS_NAMED = 10
_TIMES_AS_COMMON = 5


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
    columns += [EXACT + events.number(field).cast(pl.String) for field in schema.numbers]
    return pl.DataFrame(dict(zip(schema.columns, columns, strict=True)))


def features_of(schema: FeatureSchema, values: Sequence[Any], decimals: Decimals) -> Values:
    """One event's row of `features_in`, from its value for each feature.

    Building columns costs ten times more than predicting. So it is skipped when every value is
    plain: sure to be valid, and the same under every decimal mark.
    """
    first, last = len(schema.texts), len(schema.texts) + len(schema.categories)
    texts, names, numbers = values[:first], values[first:last], values[last:]
    plain = all(map(_is_plain_text, texts)) and all(map(_is_plain_name, names))
    if plain and all(map(_is_plain_number, numbers)):
        exact = [None if number is None else f"{EXACT}{float(number)}" for number in numbers]
        return [*texts, *map(_canonical, names), *exact]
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


def name_read(field: str, value: Any, decimal: Literal[".", ","] | None = None) -> str:
    """A label or an id, as it is counted. Raises InputError if it can't be one."""
    if _is_plain_name(value) and (name := _canonical(value)):
        return name
    events = _decoded({field: value}, ParseOptions(decimal=decimal))
    _raise_first([*events.missing_rejections(field), *events.name_rejections(field)])
    return str(events.text(field)[0])


class Misspelling(NamedTuple):
    given: str
    feature: str

    def __str__(self) -> str:
        return (
            f'"{self.given}" is not a feature. Did you mean "{self.feature}"? '
            f'If not, give "{self.feature}" too, as null'
        )


def misspelling(
    given: Collection[str], features: tuple[str, ...], known: Iterable[str]
) -> Misspelling | None:
    """The first name that isn't `known`, and looks like a feature that isn't given."""
    for name in given:
        if name not in features and len(name) <= limits.NAME_BYTES:
            for feature in _resembled(name, features):
                named = {other.strip().lower() for other in given}
                if feature.lower() not in named and name.lower() not in map(str.lower, known):
                    return Misspelling(name, feature)
    return None


def misspelt_labels(events: Mapping[str, float]) -> list[str]:
    """Warnings of the classes that are one typo away from a far commoner one."""
    alike = _alike(tuple(name for name, count in events.items() if count > 0))
    return [
        f'The label "{typed}" looks like a misspelling of "{meant}", and is a class of its own. '
        "If it is wrong, `unlearn` it by its label."
        for typed, meant in alike
        if events[meant] >= _TIMES_AS_COMMON * events[typed]
    ][:_MOST_LABELS_NAMED]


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


@lru_cache(maxsize=16)
def _alike(labels: tuple[str, ...]) -> list[tuple[str, str]]:
    """Labels that differ only in case have a warning of their own."""
    plain = {label: _SEPARATORS.sub("", label.casefold()) for label in labels}
    return [
        (typed, meant)
        for meant, own in plain.items()
        if len(own) >= _SHORTEST_WITH_ANY_EDIT - 1
        for typed, other in plain.items()
        if (own[:2] == other[:2] or own[-1:] == other[-1:])
        and typed.casefold() != meant.casefold()
        # `tier_a` and `tier_b` are lettered, as `line1` and `line2` are numbered.
        and _LETTERED.sub("", typed) != _LETTERED.sub("", meant)
        and _is_within_one_edit(other, own)
    ]


@lru_cache(maxsize=4_096)
def _resembled(name: str, features: tuple[str, ...]) -> list[str]:
    parts = _parts(name)
    return [
        feature
        for feature, own in zip(features, map(_parts, features), strict=True)
        if "".join(parts) == "".join(own)
        or (len(parts) == len(own) and all(map(_is_within_one_edit, parts, own)))
    ]


@lru_cache(maxsize=4_096)
def _parts(name: str) -> list[str]:
    return _SEPARATORS.sub("", name.casefold()).split(".")


def _is_within_one_edit(typed: str, meant: str) -> bool:
    """Equal, or a letter is added, dropped, changed, or swapped with the next."""
    if typed == meant:
        return True
    if abs(len(typed) - len(meant)) > 1 or len(meant) < _SHORTEST_WITH_AN_EDIT:
        return False
    same = sum(takewhile(bool, map(eq, typed, meant)))
    one, other = typed[same:], meant[same:]
    if one[:2] == other[1::-1] and one[2:] == other[2:]:
        return True
    if not same and len(meant) < _SHORTEST_WITH_ANY_EDIT:
        return False
    # A digit numbers a field, as in `line1` and `line2`.
    edits = ((one[:a] + other[:b], one[a:] == other[b:]) for a, b in ((1, 0), (0, 1), (1, 1)))
    return any(rest_is_equal and not edit.isdigit() for edit, rest_is_equal in edits)
