"""The settings that every model has."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stream_bayes.errors import ConfigError
from stream_bayes.events.conditions import Condition, parse_condition
from stream_bayes.events.paths import check_field
from stream_bayes.settings import Names, Settings, about, listed, parse_duration, setting_named


@dataclass(frozen=True, kw_only=True)
class Model(Settings):
    """A model's public settings. Its behaviour is in an `Operator`, which is built from them."""

    where: Names | None = field(
        default=None, metadata=about("Conditions that an event must meet", shapes_counts=True)
    )
    lateness: str | None = field(
        default=None,
        metadata=about(
            "Forget ids and unjoined events this long behind the newest event. By default they "
            "stay for good, but a classifier's waiting text only for 30 days"
        ),
    )
    as_of: Any = field(
        default=None, metadata=about("A time up to which the events are complete, so windows close")
    )

    def _check(self) -> None:
        super()._check()
        conditions(self.where, "where")
        duration(self.lateness, "lateness")


def conditions(texts: Names | None, setting: str) -> list[Condition]:
    with setting_named(setting):
        return [parse_condition(text) for text in listed(texts)]


def duration(text: str | None, setting: str) -> int | None:
    """In microseconds."""
    with setting_named(setting):
        return None if text is None else parse_duration(text)


def meaning_of(parsed: Sequence[Condition]) -> list[str]:
    """Equal for conditions that differ only in spelling or order. It is stored."""
    parts = ([c.field, c.operator, sorted(set(c.values)), c.bound, c.negated] for c in parsed)
    return sorted({json.dumps(one) for one in parts})


def check_fields(**by_setting: Names | None) -> None:
    for setting, names in by_setting.items():
        with setting_named(setting):
            if len(set(listed(names))) < len(listed(names)):
                raise ConfigError("it names one field twice.")
            for name in listed(names):
                check_field(name)
