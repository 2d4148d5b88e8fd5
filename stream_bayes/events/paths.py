"""Field names: dotted paths, names with dots or in another case, and key-and-value lists."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from stream_bayes import limits
from stream_bayes.errors import ConfigError
from stream_bayes.events.records import past_limits

BAD_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)
"""What msgspec raises for a record that it can't read."""

_HELD_AS_TEXT = re.compile(r"\s*(?:\[\s*)?\{")
_GA4_TYPES = ("string_value", "int_value", "double_value", "float_value")
_GA4_KEYS = frozenset([*_GA4_TYPES, "set_timestamp_micros"])


def check_field(field: str) -> None:
    if not field.strip():
        raise ConfigError("a field's name is empty.")
    if len(field) > limits.NAME_BYTES or field.count(".") >= limits.PATH_PARTS:
        raise ConfigError(
            f"a field's name has at most {limits.NAME_BYTES:,} characters "
            f"and {limits.PATH_PARTS} dotted parts."
        )


def value_at(event: Mapping[str, Any], field: str) -> Any:
    """A field's value, or None. The whole name comes first, then the plain path, then the rest."""
    value = event.get(field)
    if value is None and "." in field:
        value = event
        for part in field.split("."):
            value = value.get(part) if isinstance(value, dict) else None
    return _loosely_at(event, field) if value is None else value


def candidate_names(field: str, names: Iterable[str]) -> list[tuple[str, str | None]]:
    """The names that may hold a field, best first, each with the path that is left inside it.

    A name as it was typed hides its other spellings: `Plan` never fills a gap in `plan`.
    """
    names = list(names)
    folded = list(map(_folded, names))
    found: list[tuple[str, str | None]] = []
    for head, rest in _cuts(field):
        if head in names:
            found.append((head, rest))
        elif (spelling := _folded(head)) in folded:
            found.append((names[folded.index(spelling)], rest))
    return found


def flattened(event: Mapping[str, Any]) -> dict[str, Any]:
    """Nested fields under their dotted paths, also those in JSON that is held as text."""
    return dict(_leaves(event, "", limits.PATH_PARTS))


def _leaves(event: Mapping[str, Any], prefix: str, levels: int) -> Iterator[tuple[str, Any]]:
    for name, value in event.items():
        if levels > 1 and (inner := object_in(value)) is not None:
            yield from _leaves(inner, f"{prefix}{name}.", levels - 1)
        else:
            yield f"{prefix}{name}", value


def _loosely_at(event: Mapping[str, Any], field: str) -> Any:
    for name, rest in candidate_names(field, event):
        value = event[name]
        if rest is not None:
            inner = object_in(value)
            value = _loosely_at(inner, rest) if inner else None
        if value is not None:
            return value
    return None


@lru_cache(maxsize=1_024)
def _cuts(field: str) -> list[tuple[str, str | None]]:
    dots = (at for at, char in enumerate(field) if char == ".")
    return [(field, None), *((field[:at], field[at + 1 :]) for at in dots)]


def object_in(value: Any) -> dict[str, Any] | None:
    """The fields of an object or of a key-and-value list, either of which may be held as text."""
    if isinstance(value, str) and _HELD_AS_TEXT.match(value):
        if value.count("{") + value.count("[") > limits.NESTING and past_limits([value.encode()]):
            return None
        try:
            value = msgspec.json.decode(value)
        except BAD_JSON:
            return None
    if isinstance(value, list):
        return dict(_entries(value)) or None
    return value if isinstance(value, dict) else None


def _entries(items: list[Any]) -> Iterator[tuple[str, Any]]:
    for item in items:
        if isinstance(item, dict) and "value" in item:
            key, value = item.get("key"), item["value"]
            if isinstance(value, dict) and _GA4_KEYS.issuperset(value):
                value = next(
                    (held for held in map(value.get, _GA4_TYPES) if held is not None), None
                )
            if key is not None or (key := item.get("name")) is not None:
                yield str(key), value


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().lower())
