"""What each model counts, and from where: for a reader who doesn't have the config."""

from dataclasses import fields
from pathlib import PurePath
from typing import Any

import msgspec

from stream_bayes.config import Config
from stream_bayes.sources.settings import SourceSettings


class ModelDescription(msgspec.Struct):
    kind: str
    sources: list[str]
    """Each as a topic, a file's name, or how it is sent. Hosts and folders are left out."""
    is_timed: bool
    """Whether its events have times, which looking back needs."""
    settings: dict[str, Any]
    """Those that were given, by their names in a config."""


def describe_models(config: Config) -> dict[str, ModelDescription]:
    return {
        name: ModelDescription(
            kind=config.operators[name].kind,
            sources=[
                _source(source, config.sources[source])
                for source in sources
                if source in config.event_sources
            ],
            is_timed=config.is_timed(name),
            settings={
                one.name: msgspec.to_builtins(value, enc_hook=str)
                for one in fields(model)
                if (value := getattr(model, one.name)) not in (one.default, [], {})
            },
        )
        for name, (model, sources) in config.models.items()
    }


def _source(name: str, source: SourceSettings) -> str:
    if source.topic is not None:
        return f"the Kafka topic {source.topic}"
    if source.url == "http":
        return f"events posted to {name}"
    return "events handed to the program" if source.url == "-" else PurePath(source.url).name
