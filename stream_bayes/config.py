"""Which sources feed which models: as a TOML file or a command's flags give them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from stream_bayes.errors import ConfigError, did_you_mean
from stream_bayes.events.times import times_of
from stream_bayes.models.classifier.live import SERVED
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.models.experiment.rules import Rules
from stream_bayes.models.fields import FieldUse
from stream_bayes.models.kinds import KINDS, section_of
from stream_bayes.models.operator import Operator, Replicated
from stream_bayes.models.settings import Model
from stream_bayes.publishing.messages import Destination
from stream_bayes.publishing.settings import PREDICTIONS, PublishSettings
from stream_bayes.settings import fingerprint, setting_named
from stream_bayes.sources import HTTP
from stream_bayes.sources.settings import SourceSettings

DEFAULT_LISTEN = "127.0.0.1:8420"
ARRIVAL_TIME = "$arrival"
"""The time field of what is posted to `learn`, for a model whose other sources have times."""

_NAME = re.compile(r"[^/\x00-\x1f]{1,50}")


class Binding(NamedTuple):
    model: Model
    sources: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Config:
    sources: Mapping[str, SourceSettings]
    models: Mapping[str, Binding]
    publish: Mapping[str, PublishSettings] = field(default_factory=dict)
    store: str | None = None
    listen: str | None = None
    path: Path | None = None
    """The file that it came from, if any."""
    label_inboxes: Mapping[str, str] = field(default_factory=dict)
    """By classifier, the source that holds what is posted to its `learn` route."""

    def __post_init__(self) -> None:
        for name in [*self.models, *self.event_sources, *self.publish]:
            if not (isinstance(name, str) and _NAME.fullmatch(name)):
                raise ConfigError(f'"{name}": a name has 1 to 50 characters, and no slash.')
        for name in self.models:
            self._check_sources(name)
            self.as_of(name)
        _ = self.rules

    @cached_property
    def operators(self) -> dict[str, Operator]:
        operators = {
            name: KINDS[section_of(model)].operator(model)
            for name, (model, _) in self.models.items()
        }
        classifiers = [one for one in operators.values() if isinstance(one, ClassifierOperator)]
        for name in self.prediction_destinations:
            if not classifiers:
                raise ConfigError(f'publish.{name}.on: "predictions" needs a [classifiers.NAME].')
            for classifier in classifiers:
                classifier.scores_unlabelled = True
        return operators

    @cached_property
    def prediction_destinations(self) -> list[str]:
        return sorted(name for name, one in self.publish.items() if one.takes(PREDICTIONS))

    @cached_property
    def rules(self) -> dict[str, Rules]:
        """For each experiment, how its settings turn facts into counts."""
        rules = {}
        for name, operator in self.operators.items():
            if isinstance(operator, ExperimentOperator):
                sources, parse_time = self.models[name].sources, partial(self.parse_time, name)
                with setting_named(self.place_of(name, ""), joint=""):
                    rules[name] = operator.rules(name, sources, parse_time, self.is_timed(name))
        return rules

    @cached_property
    def event_sources(self) -> dict[str, SourceSettings]:
        """The sources that the user named, without the label inboxes."""
        inboxes = self.label_inboxes.values()
        return {name: source for name, source in self.sources.items() if name not in inboxes}

    def models_of(self, source: str) -> list[str]:
        return sorted(name for name, bound in self.models.items() if source in bound.sources)

    def fields_of(self, source: str) -> list[str]:
        models = (self.operators[name] for name in self.models_of(source))
        time_and_id = filter(None, (self.sources[source].time, self.sources[source].id))
        served = [] if source in self.event_sources else [SERVED]
        return sorted(
            {use.field for model in models for use in model.fields}.union(time_and_id, served)
        )

    def fields_used_by(self, name: str) -> list[FieldUse]:
        """A model's own fields, and its sources' times and ids."""
        names = self.models[name].sources
        sources = [self.sources[source] for source in names if source in self.event_sources]
        time_and_id = {(s.time, "time") for s in sources} | {(s.id, "id") for s in sources}
        # Another of its sources may be the only one that has had events.
        required = len(names) == 1
        return self.operators[name].fields + [
            FieldUse(f, key, required) for f, key in sorted(time_and_id, key=str) if f
        ]

    def model(self, name: str) -> Model:
        if name not in self.models:
            raise ConfigError(f'there is no model "{name}".{did_you_mean(name, self.models)}')
        return self.models[name].model

    def operator(self, name: str) -> Operator:
        self.model(name)  # Names the nearest, if there is no such model.
        return self.operators[name]

    def open_destination(self, name: str) -> Destination:
        with setting_named(f"{self.path}: publish.{name}", joint="."):
            return self.publish[name].open()

    def is_timed(self, name: str) -> bool:
        return any(self.sources[source].time for source in self.models[name].sources)

    def decimals_of(self, name: str) -> list[Literal[".", ","] | None]:
        """The decimal marks that a model's sources name, or else None alone."""
        marks = (self.sources[source].decimal for source in self.models[name].sources)
        return [*dict.fromkeys(filter(None, marks))] or [None]

    def fingerprint(self, name: str) -> dict[str, Any]:
        """The model's own settings that shape its counts."""
        operator = self.operator(name)
        return {"kind": operator.kind, "time": self.is_timed(name), **operator.fingerprint}

    def as_of(self, name: str) -> int | None:
        as_of = self.models[name].model.as_of
        with setting_named(self.place_of(name, "as_of")):
            return None if as_of is None else self.parse_time(name, as_of)

    def parse_time(self, name: str, value: Any) -> int:
        """A time in a model's settings, read as its first source reads one."""
        given = value.isoformat() if isinstance(value, date) else str(value)
        source = self.sources[self.models[name].sources[0]]
        time: int | None = times_of(pl.Series([given]), source).values[0]
        if time is None:
            raise ConfigError(
                f'"{given}" is not a time. Write it as 2026-03-01 or 2026-03-01T12:00:00Z.'
            )
        return time

    def source_fingerprint(self, source: str) -> dict[str, Any]:
        settings = self.sources[source]
        # An inbox's decimal mark follows from the model's other sources.
        return fingerprint(
            settings if source in self.event_sources else replace(settings, decimal=None)
        )

    def complete_up_to(self, as_of: str | None) -> "Config":
        """With this `as_of` on every model that has event times."""
        if as_of is None:
            return self
        timed = [name for name in self.models if self.is_timed(name)] or self.models
        changed = {
            name: self.models[name]._replace(model=replace(self.model(name), as_of=as_of))
            for name in timed
        }
        return replace(self, models={**self.models, **changed})

    def place_of(self, name: str, setting: str) -> str:
        """How to point at a model's setting in a message."""
        if self.path is None:
            return setting
        if setting in ("time", "id"):
            naming_it = (s for s in self.models[name].sources if getattr(self.sources[s], setting))
            return f"{self.path}: sources.{next(naming_it, self.models[name].sources[0])}.{setting}"
        return f"{self.path}: {section_of(self.model(name))}.{name}.{setting}"

    def with_label_inboxes(self) -> "Config":
        """Give each model that predicts an inbox of its own, for what is posted to `learn`."""
        sources, models = dict(self.sources), dict(self.models)
        inboxes = {}
        for name, (model, names) in self.models.items():
            if isinstance(self.operators[name], Replicated):
                inbox = inboxes[name] = f"{name}/learn"
                time = ARRIVAL_TIME if self.is_timed(name) else None
                decimal = self.decimals_of(name)[0]
                sources[inbox] = SourceSettings(url=HTTP, time=time, decimal=decimal)
                models[name] = Binding(model, (*names, inbox))
        return replace(self, sources=sources, models=models, label_inboxes=inboxes)

    def _check_sources(self, name: str) -> None:
        sources = self.models[name].sources
        place = self.place_of(name, "source")
        for source in sources:
            if source not in self.sources:
                hint = did_you_mean(source, self.sources)
                raise ConfigError(f'{place}: there is no source "{source}".{hint}')
            if self.sources[source].write_key and isinstance(self.operators[name], Replicated):
                raise ConfigError(
                    f'{place}: "{source}" has a write key, and whoever holds it could teach this '
                    "classifier. Give the classifier a source without one."
                )
        if len({bool(self.sources[source].time) for source in sources}) > 1:
            raise ConfigError(f"{place}: give all of its sources a time field, or none of them.")
        # Checkpoints are kept by topic name, so that a source may be renamed or change brokers.
        topics = [topic for source in sources if (topic := self.sources[source].topic) is not None]
        if len(set(topics)) < len(topics) or len(set(sources)) < len(sources):
            raise ConfigError(f"{place}: it names one source or topic twice.")
        if (setting := self.operators[name].needs_time) and not self.is_timed(name):
            raise ConfigError(
                f"{self.place_of(name, setting)}: needs to know when events happened. "
                'Name the source\'s time field: --time FIELD, or time = "FIELD".'
            )
