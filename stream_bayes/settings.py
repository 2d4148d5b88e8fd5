"""Settings, declared once for the TOML config, the Python keywords and the reference page."""

import ast
import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_type_hints

import msgspec

from stream_bayes.errors import ConfigError, did_you_mean, prefixed

Names = str | list[str]
"""One field or condition, or a list of them."""

_T = TypeVar("_T")
_SHAPES_COUNTS = "shapes counts"
ShapesCounts = Annotated[_T, _SHAPES_COUNTS]
"""Marks a setting that affects the counts, and so is part of the stored fingerprint."""

_S = TypeVar("_S", bound="Settings")

MICROSECONDS = 1_000_000
EARLIEST, LATEST = -(2**62), 2**62
"""In microseconds, before and after every time."""
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_DURATION_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?)\s*([smhdw])\s*")
_LONGEST_SECONDS = 100 * 365 * 86_400
_hints: Callable[[type], dict[str, Any]] = cache(partial(get_type_hints, include_extras=True))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings that checks itself when it is made.

    The docstring under each setting is its help, in `--help` and on the reference page.
    """

    if not TYPE_CHECKING:  # Type checkers and editors should see the dataclass's own keywords.

        def __new__(cls, *_, **given):
            if given:  # Copies and pickles come without any.
                _check_keys(cls, given)
            return super().__new__(cls)

    def __post_init__(self) -> None:
        hints = _hints(type(self))
        for field in dataclasses.fields(self):
            with setting_named(field.name):
                value = _converted(getattr(self, field.name), hints[field.name])
            object.__setattr__(self, field.name, value)
        self._check()

    def _check(self) -> None:
        """Raise ConfigError, under `setting_named`, for what the types alone can't catch."""


def from_table(kind: type[_S], table: Mapping[str, Any], also: Sequence[str] = ()) -> _S:
    """Settings from a config's table. The caller has read the keys in `also`."""
    _check_keys(kind, table, also)
    return kind(**table)


def _check_keys(kind: type[Settings], given: Collection[str], also: Sequence[str] = ()) -> None:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for key in given:
        if key not in fields:
            raise ConfigError(f"{key}: unknown key.{did_you_mean(key, [*fields, *also])}")
    for name, field in fields.items():
        if name not in given and field.default is field.default_factory is dataclasses.MISSING:
            raise ConfigError(f"{name}: missing. {help_of(kind, name)}")


def fingerprint(settings: Settings) -> dict[str, Any]:
    """The settings that shape counts. Defaults are left out, so a release may add settings."""
    shaping = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if shapes_counts(type(settings), field.name) and value not in (field.default, [], {}):
            shaping[field.name] = [value] if isinstance(value, str) else msgspec.to_builtins(value)
    return shaping


def shapes_counts(kind: type[Settings], name: str) -> bool:
    return _SHAPES_COUNTS in getattr(_hints(kind)[name], "__metadata__", ())


def help_of(kind: type[Settings], name: str) -> str:
    """The docstring under a setting, on one line."""
    owner = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
    return _attribute_docstrings(owner.__module__).get((owner.__name__, name), "")


@cache
def _attribute_docstrings(module: str) -> dict[tuple[str, str], str]:
    """By class and attribute. Python doesn't keep them, so they are read from the source."""
    docstrings = {}
    for node in ast.walk(ast.parse(inspect.getsource(sys.modules[module]))):
        if isinstance(node, ast.ClassDef):
            for statements in pairwise(node.body):
                match statements:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        docstrings[node.name, name] = " ".join(text.split())
    return docstrings


def setting_named(name: str, joint: str = ": ") -> AbstractContextManager[None]:
    """Prefix any ConfigError with the setting that it is about."""
    return prefixed(name + joint, ConfigError)


def _converted(value: Any, hint: Any) -> Any:
    try:
        return msgspec.convert(value, hint)
    except msgspec.ValidationError as error:
        raise ConfigError(str(error)) from None


def listed(names: Names | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else names


def number_or_percent(text: str) -> float:
    """From `0.05` or `5%`. Raises ValueError for anything else."""
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def datetime_of(microseconds: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)


def format_duration(seconds: float) -> str:
    """In its largest unit, for a sentence: `7d`, `2.8h`."""
    unit = next((unit for unit in "dhm" if seconds >= _UNIT_SECONDS[unit]), "s")
    return f"{round(seconds / _UNIT_SECONDS[unit], 1):g}{unit}"


def parse_duration(text: str) -> int:
    """Microseconds in a duration such as `90s`, `7d` or `1h30m`."""
    if "M" in text:
        raise ConfigError(f'"{text}" may mean minutes or months. Write it as 1m or 30d.')
    spelled = text.strip().lower()
    if not spelled or _DURATION_PART.sub("", spelled):
        raise ConfigError(f'"{text}" is not a duration. Write it as 90s, 15m, 72h, 7d or 2w.')
    seconds = sum(float(n) * _UNIT_SECONDS[unit] for n, unit in _DURATION_PART.findall(spelled))
    if not 1 / MICROSECONDS <= seconds <= _LONGEST_SECONDS:
        raise ConfigError(f'"{text}" must be longer than zero and at most 100 years.')
    return round(seconds * MICROSECONDS)
