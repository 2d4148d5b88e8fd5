"""Which sources feed which models, as a TOML file or a command's flags give them."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from stream_bayes.errors import ConfigError, did_you_mean
from stream_bayes.models.binding import BoundModel
from stream_bayes.models.kinds import KINDS, section_of
from stream_bayes.models.operator import Wiring
from stream_bayes.models.settings import Model
from stream_bayes.publishing.messages import Destination
from stream_bayes.publishing.settings import PREDICTIONS, PublishSettings
from stream_bayes.selection import NEEDS_TIME
from stream_bayes.settings import from_table, setting_named
from stream_bayes.sources import HTTP, is_path
from stream_bayes.sources.settings import SourceSettings

DEFAULT_LISTEN = "127.0.0.1:8420"
ARRIVAL_TIME = "$arrival"
"""The time field of what is posted to `learn`, for a model whose other sources have times."""

_NAME = re.compile(r"[^/\x00-\x1f]{1,50}")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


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
        for model in self.bound.values():
            _check_sources(model)
            wiring = Wiring(
                model.name,
                [*model.sources],
                model.timed,
                model.parse_time,
                bool(self.prediction_destinations),
            )
            with setting_named(model.place_of(""), joint=""):
                model.operator.connect(wiring)
            if champion := getattr(model.settings, "labels_of", None):
                self[champion].operator.challenged_by(model.operator)
            _ = model.as_of
        for name in self.prediction_destinations:
            if not any(model.operator.predicts for model in self.bound.values()):
                raise ConfigError(f'publish.{name}.on: "predictions" needs a [classifiers.NAME].')

    def __getitem__(self, name: str) -> BoundModel:
        if name not in self.models:
            raise ConfigError(f'there is no model "{name}".{did_you_mean(name, self.models)}')
        return self.bound[name]

    @cached_property
    def bound(self) -> dict[str, BoundModel]:
        return {name: self._bind(name, *binding) for name, binding in self.models.items()}

    @cached_property
    def prediction_destinations(self) -> list[str]:
        return sorted(name for name, one in self.publish.items() if one.takes(PREDICTIONS))

    @cached_property
    def event_sources(self) -> dict[str, SourceSettings]:
        """The sources that the user named, without the label inboxes."""
        inboxes = self.label_inboxes.values()
        return {name: source for name, source in self.sources.items() if name not in inboxes}

    def of_kind(self, kind: str) -> list[str]:
        return [name for name, model in self.bound.items() if model.operator.kind == kind]

    def models_of(self, source: str) -> list[str]:
        return sorted(name for name, bound in self.models.items() if source in bound.sources)

    def fields_of(self, source: str) -> list[str]:
        settings = self.sources[source]
        fields = {field for field in (settings.time, settings.id) if field}
        for model in map(self.__getitem__, self.models_of(source)):
            fields.update(use.field for use in model.operator.fields)
            if source == model.label_inbox:
                fields.update(model.operator.inbox_fields)
        return sorted(fields)

    def open_destination(self, name: str) -> Destination:
        with setting_named(f"{self.path}: publish.{name}", joint="."):
            return self.publish[name].open()

    def complete_up_to(self, as_of: str | None) -> "Config":
        """With this `as_of` on every model that has event times."""
        if as_of is None:
            return self
        timed = [name for name in self.models if self[name].timed] or self.models
        changed = {
            name: self.models[name]._replace(model=replace(self[name].settings, as_of=as_of))
            for name in timed
        }
        return replace(self, models={**self.models, **changed})

    def with_label_inboxes(self) -> "Config":
        """Give each model that predicts an inbox of its own, for what is posted to `learn`."""
        sources, models = dict(self.sources), dict(self.models)
        inboxes = {}
        for name, (model, names) in self.models.items():
            if self[name].operator.predicts:
                inbox = inboxes[name] = f"{name}/learn"
                time = ARRIVAL_TIME if self[name].timed else None
                decimal = self[name].decimals[0]
                sources[inbox] = SourceSettings(url=HTTP, time=time, decimal=decimal)
                models[name] = Binding(model, (*names, inbox))
        for name, (model, names) in models.items():
            if champion := getattr(model, "labels_of", None):
                models[name] = Binding(model, (*names, inboxes[champion]))
        return replace(self, sources=sources, models=models, label_inboxes=inboxes)

    def _bind(self, name: str, settings: Model, sources: Sequence[str]) -> BoundModel:
        section = section_of(settings)
        with setting_named(f"{self.path}: {section}.{name}." if self.path else "", joint=""):
            settings = settings.among({other: one.model for other, one in self.models.items()})
        model = BoundModel(
            name=name,
            section=section,
            settings=settings,
            operator=KINDS[section].operator(settings),
            sources={source: self.sources[source] for source in sources if source in self.sources},
            label_inbox=self.label_inboxes.get(name),
            path=self.path,
        )
        with setting_named(model.place_of("source")):
            for source in sources:
                if source not in self.sources:
                    raise ConfigError(
                        f'there is no source "{source}".{did_you_mean(source, self.sources)}'
                    )
            # Checkpoints are kept by topic name, so that a source may be renamed or change brokers.
            topics = [source.topic for source in model.sources.values() if source.topic is not None]
            if len(set(topics)) < len(topics) or len(model.sources) < len(sources):
                raise ConfigError("it names one source or topic twice.")
        return model


def _check_sources(model: BoundModel) -> None:
    with setting_named(model.place_of("source")):
        for name, source in model.sources.items():
            if source.write_key and model.operator.predicts:
                raise ConfigError(
                    f'"{name}" has a write key, and whoever holds it could teach this '
                    "classifier. Give the classifier a source without one."
                )
        if len({bool(source.time) for source in model.sources.values()}) > 1:
            raise ConfigError("give all of its sources a time field, or none of them.")
    if (setting := model.operator.needs_time) and not model.timed:
        raise ConfigError(f"{model.place_of(setting)}: {NEEDS_TIME}")


def load_config(path: Path) -> Config:
    if str(path).startswith(("postgresql:/", "postgres:/")):  # It may hold a password.
        raise ConfigError("name a TOML config here. A store goes in the config, or in --store.")
    with setting_named(str(path)):
        try:
            document = _expanded(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise ConfigError(f"{error.strerror}. Name a TOML config; `init` writes one.") from None
        except ValueError as error:
            if isinstance(error, ConfigError):
                raise
            raise ConfigError(f"not TOML in UTF-8: {error}.") from None
        parts = _parts(document, path)
    return Config(path=path, **parts).with_label_inboxes()


def _parts(document: dict[str, Any], path: Path) -> dict[str, Any]:
    known = ["store", "listen", "sources", *KINDS, "publish"]
    for key in document.keys() - known:
        raise ConfigError(f"{key}: unknown key.{did_you_mean(key, known)}")
    store, listen = document.get("store", f"{path.stem}.db"), document.get("listen", DEFAULT_LISTEN)
    if not (isinstance(store, str) and isinstance(listen, str) and store):
        raise ConfigError(
            'store and listen are texts: store = "shop.db", listen = "127.0.0.1:8420".'
        )
    sources = {}
    for name, table in _tables(document, "sources").items():
        with setting_named(f"sources.{name}", joint="."):
            if "client" in table:
                raise ConfigError("client: there is now only one Kafka client. Delete this key.")
            source = from_table(SourceSettings, table)
        sources[name] = source.with_paths(partial(_beside, path))
    models = {}
    for section, kind in KINDS.items():
        for name, table in _tables(document, section).items():
            if name in models:
                raise ConfigError(f"{section}.{name}: another model has this name.")
            with setting_named(f"{section}.{name}", joint="."):
                models[name] = _binding(kind.settings, table, list(sources))
    if not models:
        raise ConfigError(f"it has no model. Add {' or '.join(f'[{key}.NAME]' for key in KINDS)}.")
    parts = {"sources": sources, "models": models, "publish": _publish(document, path, sources)}
    return parts | {"store": _beside(path, store), "listen": listen}


def _publish(
    document: dict[str, Any], path: Path, sources: dict[str, SourceSettings]
) -> dict[str, PublishSettings]:
    destinations = {}
    for name, table in _tables(document, "publish").items():
        with setting_named(f"publish.{name}", joint="."):
            settings = from_table(PublishSettings, table)
            destinations[name] = settings.among(sources.values(), partial(_beside, path))
    return destinations


def _binding(kind: type[Model], table: dict[str, Any], sources: list[str]) -> Binding:
    settings = dict(table)
    named = settings.pop("source", sources if len(sources) == 1 else [])
    model = from_table(kind, settings, also=["source"])
    names = [named] if isinstance(named, str) else named
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ConfigError('source: name one of the [sources.NAME], or a list: source = "NAME".')
    return Binding(model, tuple(names))


def _tables(document: dict[str, Any], section: str) -> dict[str, dict[str, Any]]:
    tables = document.get(section, {})
    if not (isinstance(tables, dict) and all(isinstance(one, dict) for one in tables.values())):
        raise ConfigError(f"{section}: give each a name, as in [{section}.NAME].")
    return tables


def _beside(config: Path, place: str) -> str:
    path = os.path.expanduser(place)  # noqa: PTH111  Path's raises on ~name.
    return str(config.absolute().parent / path) if is_path(place) else place


def _expanded(value: Any) -> Any:
    """The value with `${NAME}` read from the environment."""
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(found: re.Match[str]) -> str:
    if found[1] not in os.environ:
        raise ConfigError(f"it uses {found[0]}, but that environment variable is not set.")
    return os.environ[found[1]]
