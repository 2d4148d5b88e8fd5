"""Where events come from: batches of records, each with an offset to resume from."""

from importlib import import_module

from stream_bayes.errors import ConfigError
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import Source

HTTP = "http"

# By a URL's scheme, or the whole of it. Imported on use: a Kafka client is slow to load.
_SOURCES = {
    "kafka://": ("kafka", "KafkaSource"),
    "-": ("stdin", "StdinSource"),
    HTTP: ("inbox", "InboxSource"),
}
_PATHS = ("file", "FileSource")


def is_path(url: str) -> bool:
    return "://" not in url and url not in _SOURCES


def open_source(settings: SourceSettings, context: SourceContext) -> Source:
    scheme = "".join(settings.url.partition("://")[:2])
    if not is_path(settings.url) and scheme not in _SOURCES:
        raise ConfigError(
            f'{scheme} is no source. Give a path, "-", kafka://host:port/topic or "http".'
        )
    module, name = _SOURCES.get(scheme, _PATHS)
    source: Source = getattr(import_module(f"{__name__}.{module}"), name)(settings, context)
    return source
