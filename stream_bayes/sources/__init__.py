"""Where events come from: batches of records, each with an offset to resume from."""

from stream_bayes.errors import ConfigError
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import Source

HTTP = "http"


def is_path(url: str) -> bool:
    return "://" not in url and url not in ("-", HTTP)


def open_source(settings: SourceSettings, context: SourceContext) -> Source:
    """Each source is imported on use: a Kafka client is slow to load."""
    url = settings.url
    if url.startswith("kafka://"):
        from stream_bayes.sources.kafka import KafkaSource

        return KafkaSource(settings, context)
    if url == HTTP:
        from stream_bayes.sources.inbox import InboxSource

        return InboxSource(settings, context)
    if "://" in url:
        scheme = url.partition("://")[0]
        raise ConfigError(
            f'{scheme}:// is no source. Give a path, "-", kafka://host:port/topic or "http".'
        )
    from stream_bayes.sources.file.source import FileSource
    from stream_bayes.sources.stdin import StdinSource, is_pipe

    return StdinSource(settings, context) if is_pipe(url) else FileSource(settings, context)
