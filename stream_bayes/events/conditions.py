"""Conditions on a field, such as `converted`, `plan!=free|trial`, `ms<300` and `missing(plan)`."""

import math
import operator
import re
import unicodedata
from dataclasses import dataclass, replace

import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.events.events import Events
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.paths import check_field
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.events.times import times_of
from stream_bayes.events.values import mask_of, text_of

_OPERATOR = re.compile(r"!=|<=|>=|<>|=<|=>|==?|<|>")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MISSPELLED = {"<>": "!=", "=<": "<=", "=>": ">="}
_VALUE = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^|]*))\s*(\||\Z)""")
_QUOTED_FIELD = re.compile(r'\s*"([^"]+)"\s*(?=[!<=>]|\Z)')
_CALLED = r"(not|missing|contains|matches)\("
_JOINED = re.compile(rf"(?i)(?:\s(?:and|or)\s|&&|,)\s*(?:[\w.$ ]{{1,99}}!?[=<>]|{_CALLED})")
_JOINED_CALLS = re.compile(rf"(?i)\)\s*(?:and|or|&&|\|\|?|,)\s*{_CALLED}")
_FRACTION = re.compile(r"-?[0-9]+\.(?![0-9]{3}$)[0-9]+")
_CALL = re.compile(rf"\s*{_CALLED}(.*)\)\s*", re.DOTALL)
_ARGUMENTS = re.compile(r'\s*(?:"([^"]+)"\s*|([^,]+)),(.*)', re.DOTALL)
_QUOTED = re.compile(r"""(["'])(.*)\1""", re.DOTALL)
_MISSING, _CONTAINS, _MATCHES = "missing", "contains", "matches"
# A comparison of times has one of these as its `values`. They are stored.
_TIME, _LOCAL_TIME = ("time",), ("local time",)
ANY_CASE = ("true", "false", "yes", "no")


@dataclass(frozen=True)
class Condition:
    text: str
    field: str
    operator: str = ""
    """Empty for a field that is itself yes or no."""
    values: tuple[str, ...] = ()
    bound: float = 0.0
    """A number, or a time in microseconds. A local time is held as if its zone were UTC."""
    negated: bool = False

    @property
    def needs_field(self) -> bool:
        """Whether an event that lacks the field is rejected."""
        return not self.negated and self.operator != _MISSING

    def holds(self, events: Events) -> Mask:
        """False where the field is missing or unreadable, with `!=` too, unless it is negated."""
        return ~self._plainly_holds(events) if self.negated else self._plainly_holds(events)

    def nearly_holds(self, events: Events) -> Mask:
        """It holds, or would if a value were spelled as it wants."""
        holds = self.holds(events)
        if self.operator == "=" and not self.negated and (pairs := self.other_spellings(events)):
            return holds | mask_of(events.text(self.field).is_in([other for _, other in pairs]))
        return holds

    def rejections(self, events: Events) -> list[Rejection]:
        """The events for which it can't be evaluated."""
        if not self.needs_field:
            return self.unread(events)
        return events.missing_rejections(self.field) + self._unreadable(events)

    def other_spellings(self, events: Events) -> list[tuple[str, str]]:
        """Pairs of a value that it wants and an event's value that only looks like it."""
        named = [value for value in self.values if value.lower() not in ANY_CASE]
        if not named or self.operator not in ("=", "!="):
            return []
        wanted = dict(zip(_as_it_looks(pl.Series(named)), named, strict=True))
        text = events.text(self.field)
        # Comparing lengths is far cheaper than folding every value.
        sizes = text.str.len_bytes()
        is_as_long = sizes.is_in([len(value.encode()) for value in wanted])
        others = text.filter(is_as_long | (sizes != text.str.len_chars()))
        others = others.filter(~others.is_in(self.values)).unique()
        looks = _as_it_looks(others)
        pairs = pl.DataFrame({"look": looks, "other": others}).filter(looks.is_in(list(wanted)))
        return [(wanted[look], other) for look, other in pairs.iter_rows()]

    def unread(self, events: Events) -> list[Rejection]:
        """The events whose field has a value that it can't evaluate. A null is none."""
        return events.except_nulls(self.field, self._unreadable(events))

    def _unreadable(self, events: Events) -> list[Rejection]:
        if self.operator == _MISSING:
            return []
        if self.operator in _ORDERS and self.values:
            return events.time_rejections(self.field)
        if self.operator in _ORDERS:
            return events.number_rejections(self.field)
        if self.operator:
            return events.nested_rejections(self.field)
        if not (truth := events.truth(self.field)).has_nulls():
            return []
        neither = mask_of(truth.is_null()) & events.has(self.field)
        return [Rejection(f"{self.field} is not yes or no", neither)] if neither.any() else []

    def _plainly_holds(self, events: Events) -> Mask:
        if not self.operator:
            return mask_of(events.truth(self.field))
        if self.operator == _MISSING:
            return ~events.has(self.field)
        if self.operator == _CONTAINS:
            return mask_of(events.written(self.field).str.contains_any(list(self.values)))
        if self.operator == _MATCHES:
            return mask_of(events.written(self.field).str.contains(self.values[0]))
        if self.operator in _ORDERS and self.values:
            time = int(self.bound)
            time = events.in_utc(time) if self.values == _LOCAL_TIME else time
            return mask_of(_ORDERS[self.operator](events.time(self.field), time))
        if self.operator in _ORDERS:
            return mask_of(_ORDERS[self.operator](events.number(self.field), self.bound))
        equal = self._equal(events.text(self.field))
        return mask_of(equal if self.operator == "=" else ~equal)

    def _equal(self, text: pl.Series) -> pl.Series:
        equal = text == self.values[0] if len(self.values) == 1 else text.is_in(self.values)
        # A spreadsheet saves true as TRUE.
        if words := [value.lower() for value in self.values if value.lower() in ANY_CASE]:
            equal |= text.str.to_lowercase().is_in(words)
        return equal


def _as_it_looks(texts: pl.Series) -> pl.Series:
    """Without letter case, width, odd spaces or invisible characters."""
    return texts.str.normalize("NFKC").str.replace_all(r"\p{Cf}", "").str.to_lowercase()


def parse_condition(text: str) -> Condition:
    if call := _CALL.fullmatch(text):
        return _call(text, call[1], call[2])
    quoted = _QUOTED_FIELD.match(text)
    found = _OPERATOR.search(text, quoted.end() if quoted else 0)
    field = quoted[1] if quoted else text[: found.start() if found else None].strip()
    if not field:
        raise ConfigError(f'"{text}" names no field. Write it as converted, status=ok or ms<300.')
    check_field(field)
    if not found and re.match(rf"\s*{_CALLED}", text):
        raise ConfigError(f'"{text}": give one condition, which ends with its bracket.')
    if not found:
        return Condition(text, field)
    sign, rest = found[0], text[found.end() :]
    if sign in _MISSPELLED:
        raise ConfigError(f'"{text}": write {_MISSPELLED[sign]} in place of {sign}.')
    if sign in _ORDERS:
        values, bound = _bound(text, rest)
        return Condition(text, field, sign, values, bound)
    return Condition(text, field, "!=" if sign == "!=" else "=", _values(text, rest))


def _call(text: str, name: str, arguments: str) -> Condition:
    if _JOINED_CALLS.search(text):
        raise ConfigError(f'"{text}": give each condition on its own.')
    if name in (_CONTAINS, _MATCHES):
        return _search(text, name, arguments)
    inner = parse_condition(arguments)
    if name == "not":
        return replace(inner, text=text, negated=not inner.negated)
    if inner.operator or inner.negated:
        raise ConfigError(f'"{text}": name only a field, as in missing(plan).')
    return Condition(text, inner.field, _MISSING)


def _search(text: str, name: str, arguments: str) -> Condition:
    found = _ARGUMENTS.fullmatch(unicodedata.normalize("NFC", _encodable(arguments)))
    if not found:
        raise ConfigError(f'"{text}": name a field and what to find, as in {name}(agent, bot).')
    check_field(field := found[1] or found[2].strip())
    values = _choices(text, found[3]) if name == _CONTAINS else [_unquoted(found[3])]
    if not all(values):
        raise ConfigError(f'"{text}": what to find is empty.')
    try:
        pl.Series([""]).str.contains(values[0], literal=name == _CONTAINS)
    except pl.exceptions.ComputeError as error:
        why = re.findall(r"error: (.+)", str(error))[-1].rstrip(".")
        raise ConfigError(f'"{text}": that is no regular expression: {why}.') from None
    return Condition(text, field, name, tuple(values))


def _bound(text: str, rest: str) -> tuple[tuple[str, ...], float]:
    try:
        if math.isfinite(bound := float(rest)):
            return (), bound
    except ValueError:
        typed = pl.Series([_unquoted(_encodable(rest))])
        utc, east = (times_of(typed, ParseOptions(timezone=z)).values[0] for z in ("UTC", "+1"))
        # 1,000 would pass for a second in 1970.
        if utc is not None and not re.fullmatch(r"[0-9]+[.,]?[0-9]*", typed[0]):
            return _TIME if utc == east else _LOCAL_TIME, float(utc)
    raise ConfigError(
        f'"{text}": compare with one number, written as 300 or 0.5, '
        "or with a time, written as 2026-03-01 or 2026-03-01T12:00:00Z."
    )


def _unquoted(typed: str) -> str:
    quoted = _QUOTED.fullmatch(typed.strip())
    return quoted[2] if quoted else typed.strip()


def _encodable(typed: str) -> str:
    return typed.encode(errors="replace").decode()


def _choices(text: str, rest: str) -> list[str]:
    values, at = [], 0
    while found := _VALUE.match(rest, at):
        if found[3] and _JOINED.search(found[3]):
            raise ConfigError(
                f'"{text}": give each condition on its own; all of them must hold. '
                "For either of two values, write plan=pro|team. If this is one value, quote it."
            )
        values.append(_encodable(found[1] or found[2] or (found[3] or "").strip()))
        at = found.end()
        if not found[4]:
            break
    return values


def _values(text: str, rest: str) -> tuple[str, ...]:
    spelled = text_of(pl.Series(_choices(text, rest), dtype=pl.String), None)
    if spelled.has_nulls():
        raise ConfigError(f'"{text}": a value is empty. An empty field meets no condition.')
    commas = [value.replace(".", ",") for value in spelled if _FRACTION.fullmatch(value)]
    return (*spelled, *commas)
