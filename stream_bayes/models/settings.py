"""The settings that every model has.

`--help` reads the settings of each kind. So their modules import polars and numpy only to check.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from stream_bayes.errors import ConfigError
from stream_bayes.settings import (
    Names,
    Settings,
    ShapesCounts,
    listed,
    parse_duration,
    setting_named,
)

if TYPE_CHECKING:
    from stream_bayes.events.conditions import Condition


@dataclass(frozen=True, kw_only=True)
class Model(Settings):
    """A model's public settings. Its behaviour is in an `Operator`, which is built from them."""

    where: ShapesCounts[Names | None] = None
    """Conditions that an event must meet."""
    lateness: str | None = None
    """Forget ids and unjoined events this long behind the newest event. By default they stay for
    good, but a classifier's events only for 30 days."""
    as_of: Any = None
    """A time up to which the events are complete, so windows close."""

    def _check(self) -> None:
        super()._check()
        conditions(self.where, "where")
        duration(self.lateness, "lateness")

    def among(self, models: Mapping[str, "Model"]) -> Self:
        """With the settings that it takes from the config's other models."""
        return self


def conditions(texts: Names | None, setting: str) -> list["Condition"]:
    from stream_bayes.events.conditions import parse_condition

    with setting_named(setting):
        return [parse_condition(text) for text in listed(texts)]


def duration(text: str | None, setting: str) -> int | None:
    """In microseconds."""
    with setting_named(setting):
        return None if text is None else parse_duration(text)


def as_in_events(typed: object) -> str:
    """A variant or an experiment that a setting names, spelled as an event's value is."""
    from stream_bayes.events.values import name_of

    return name_of(str(typed).lower() if isinstance(typed, bool) else str(typed))


def meaning_of(parsed: Sequence["Condition"]) -> list[str]:
    """Equal for conditions that differ only in spelling or order. It is stored."""
    parts = ([c.field, c.operator, sorted(set(c.values)), c.bound, c.negated] for c in parsed)
    return sorted({json.dumps(one) for one in parts})


def check_fields(**by_setting: Names | None) -> None:
    from stream_bayes.events.paths import check_field

    for setting, names in by_setting.items():
        with setting_named(setting):
            if len(set(listed(names))) < len(listed(names)):
                raise ConfigError("it names one field twice.")
            for name in listed(names):
                check_field(name)
