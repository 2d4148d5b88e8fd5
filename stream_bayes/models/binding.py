"""One model as a config has it: its settings and sources, and whether a store's counts fit them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.events.times import times_of
from stream_bayes.models.operator import FieldUse, Operator
from stream_bayes.models.settings import Model, conditions, meaning_of
from stream_bayes.settings import fingerprint, setting_named
from stream_bayes.sources.settings import SourceSettings

Stored = Mapping[str, Any]
"""A model's fingerprint in the store: `model`, and by each source's key `sources` and `origins`."""

_YEAR_OR_MONTH = re.compile(r"(19|20)[0-9]{2}(-[01][0-9])?")


@dataclass(frozen=True, kw_only=True)
class BoundModel:
    name: str
    section: str
    settings: Model
    operator: Operator
    sources: Mapping[str, SourceSettings]
    label_inbox: str | None
    """The one of its sources that holds what is posted to its `learn` route."""
    path: Path | None
    """Of the config."""

    @cached_property
    def label_inboxes(self) -> set[str]:
        """Its own, and that of a model whose labels it shares. No other source has a slash."""
        return {name for name in self.sources if "/" in name}

    @cached_property
    def event_sources(self) -> dict[str, SourceSettings]:
        return {name: one for name, one in self.sources.items() if name not in self.label_inboxes}

    @cached_property
    def timed(self) -> bool:
        return any(source.time for source in self.sources.values())

    @cached_property
    def decimals(self) -> list[Literal[".", ","] | None]:
        """The decimal marks that its sources name, or else None alone."""
        marks = (source.decimal for source in self.sources.values())
        return [*dict.fromkeys(filter(None, marks))] or [None]

    @cached_property
    def as_of(self) -> int | None:
        with setting_named(self.place_of("as_of")):
            return None if self.settings.as_of is None else self.parse_time(self.settings.as_of)

    @cached_property
    def fields(self) -> list[FieldUse]:
        """Its own fields, and its sources' times and ids."""
        sources = self.event_sources.values()
        time_and_id = {(s.time, "time") for s in sources} | {(s.id, "id") for s in sources}
        # Another of its sources may be the only one that has had events.
        required = len(self.sources) == 1
        return self.operator.fields + [
            FieldUse(field, key, required) for field, key in sorted(time_and_id, key=str) if field
        ]

    def parse_time(self, value: Any) -> int:
        """A time in a setting or a query, read as the model's first source reads one."""
        given = value.isoformat() if isinstance(value, date) else str(value)
        if isinstance(value, str) and _YEAR_OR_MONTH.fullmatch(value.strip()):  # Not an epoch.
            given = f"{value.strip()}-01-01"[:10]
        time: int | None = times_of(pl.Series([given]), next(iter(self.sources.values()))).values[0]
        if time is None:
            raise ConfigError(
                f'"{given}" is not a time. Write it as 2026-03-01 or 2026-03-01T12:00:00Z.'
            )
        return time

    def place_of(self, setting: str) -> str:
        """How to point at a setting in a message."""
        if self.path is None:
            return setting
        if setting in ("time", "id"):
            naming_it = [name for name, source in self.sources.items() if getattr(source, setting)]
            return f"{self.path}: sources.{[*naming_it, *self.sources][0]}.{setting}"
        return f"{self.path}: {self.section}.{self.name}.{setting}"

    def fingerprint(self) -> dict[str, Any]:
        """Its own settings that shape its counts."""
        return {"kind": self.operator.kind, "time": self.timed, **self.operator.fingerprint}

    def source_fingerprint(self, source: str) -> dict[str, Any]:
        settings = self.sources[source]
        # An inbox's decimal mark follows from the model's other sources.
        return fingerprint(
            replace(settings, decimal=None) if source in self.label_inboxes else settings
        )

    def source_keys(self, stored: Stored) -> dict[str, str]:
        """By name, what the store calls each source: the name that it had when it was first read.

        So a source keeps its ids and its watermark while either its name or its location stays.
        """
        origins: Mapping[str, Sequence[str | None]] = stored["origins"]
        keys: dict[str, str] = {}
        for same_name, same_location in ((True, True), (False, True), (True, False)):
            for name, source in self.sources.items():
                for key, (old_name, old_location) in origins.items():
                    is_there = old_location is not None and old_location == source.location
                    fits = (old_name == name, is_there) == (same_name, same_location)
                    if fits and key not in keys.values():
                        keys.setdefault(name, key)
        for name in self.sources:
            key = name
            while key in origins or key in keys.values():
                key += "+"
            keys.setdefault(name, key)
        return keys

    def changes(self, stored: Stored) -> Iterator[tuple[str, Any, Any]]:
        """Each setting that shapes the counts and has changed, with what it was and is."""
        sources = [
            (stored["sources"][key], self.source_fingerprint(source))
            for source, key in sorted(self.source_keys(stored).items())
            if key in stored["sources"]
        ]
        was, now = dict(stored["model"]), self.fingerprint()
        old_goals, new_goals = was.pop("goals", {}), now.pop("goals", {})
        # Goals may come and go, but one that stays must mean the same.
        goals = [(old_goals[goal], new_goals[goal]) for goal in new_goals if goal in old_goals]
        for old, new in [*sources, (was, now), *goals]:
            for setting in old | new:
                values = [old.get(setting), new.get(setting)]
                if setting in self.operator.conditions:
                    values = [meaning_of(conditions(texts, setting)) for texts in values]
                if values[0] != values[1]:
                    yield setting, old.get(setting), new.get(setting)
