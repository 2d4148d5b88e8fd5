"""A source's settings, and what a source is opened with."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from stream_bayes.errors import ConfigError
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.settings import Names, listed, parse_duration, setting_named

_KAFKA_FILES = {"ssl_cafile", "ssl_certfile", "ssl_keyfile"}
_WRITE_KEY = re.compile(r"[A-Za-z0-9_.~-]+")
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://(?:(?:\*\.)?[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::[0-9]+)?")
_USUAL_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


@dataclass(frozen=True, kw_only=True)
class SourceSettings(ParseOptions):
    """Where events come from, and how to read them."""

    url: str
    """A path or glob, `-`, `kafka://host:port/topic` or `http`."""
    delay: str | None = None
    """How long after its time an event may still arrive. By default it is learned."""
    group: str | None = None
    """The consumer group; by default it is named after the store."""
    kafka: dict[str, Any] = field(default_factory=dict, repr=False)
    """Kafka settings, under kafka-python's names."""
    registry: str | None = field(default=None, repr=False)
    """The Schema Registry's URL, for Avro records."""

    write_key: str | None = field(default=None, repr=False)
    """A key that can post to this `http` source, and do nothing else."""
    origins: Names | None = None
    """The sites whose pages may use `write_key`, as `https://*.example.com`."""

    def _check(self) -> None:
        super()._check()
        if self.delay is not None and not self.time:
            raise ConfigError("delay: it holds back the events' time, so name the `time` field.")
        _ = self.fixed_delay
        if self.write_key is not None and self.url != "http":
            raise ConfigError('write_key: only a source with url = "http" takes posts.')
        if self.write_key is not None and not _WRITE_KEY.fullmatch(self.write_key):
            raise ConfigError("write_key: SDKs put it in URLs, so use letters, digits, - and _.")
        if self.origins and not self.write_key:
            raise ConfigError("origins: a page shows its key to all, so set `write_key` too.")
        for origin in listed(self.origins):
            if not _ORIGIN.fullmatch(_as_browsers_send(origin)):
                raise ConfigError(
                    f'origins: "{origin}" is not an origin. Write it in ASCII and with no path, '
                    "as https://shop.example.com, https://*.example.com or http://localhost:3000."
                )

    @property
    def fixed_delay(self) -> int | None:
        """In microseconds."""
        if self.delay is None:
            return None
        with setting_named("delay"):
            return 0 if self.delay.strip() in ("0", "0s") else parse_duration(self.delay)

    @property
    def origin_pattern(self) -> str:
        """A regular expression for the Origin headers that are allowed."""
        origins = (re.escape(_as_browsers_send(origin)) for origin in listed(self.origins))
        return "|".join(origins).replace(r"\*\.", r"[a-z0-9_.-]+\.").replace(r"\*", ".+")

    @property
    def topic(self) -> str | None:
        return self.url.rpartition("/")[2] if self.url.startswith("kafka://") else None

    @property
    def is_stream(self) -> bool:
        return self.url == "http" or self.topic is not None

    @property
    def location(self) -> str | None:
        """The topic or path, by which a source is known after it is renamed."""
        if self.topic is not None:
            return f"kafka:{self.topic}"
        if self.url in ("-", "http"):
            return None
        path = os.path.realpath(os.path.expanduser(self.url))  # noqa: PTH111  Path's raises on ~name.
        return f"file:{path}[{self.sheet}]" if self.sheet else f"file:{path}"

    def with_paths(self, resolve: Callable[[str], str]) -> "SourceSettings":
        """With `resolve` applied to the URL and to each Kafka setting that names a file."""
        files = {key: resolve(str(self.kafka[key])) for key in _KAFKA_FILES & self.kafka.keys()}
        return replace(self, url=resolve(self.url), kafka=self.kafka | files)


def _as_browsers_send(origin: str) -> str:
    return _USUAL_PORT.sub(r"\1\2", origin.strip().lower().removesuffix("/"))


class PostedEvents(Protocol):
    """Where events posted over HTTP wait."""

    def read(self, name: str, start: int, most: int) -> list[tuple[int, bytes]]:
        """Up to `most` offsets and records, from `start` or from the earliest that is kept."""

    def end(self, name: str) -> int:
        """The offset that the next record will get."""

    def wait(self, name: str, offset: int, timeout: float) -> None:
        """Return at the timeout, or sooner if this process posts a record at or past `offset`."""


@dataclass(frozen=True, kw_only=True)
class SourceContext:
    """What a source needs beside its settings."""

    name: str
    follow: bool
    """Whether to wait for more at the end. Otherwise the source reads all its partitions alone."""
    store_id: Callable[[], str]
    posted: PostedEvents
    models: Sequence[str] = ()
    """The models that read the source. Workers with the same ones split its partitions."""
    fields: Sequence[str] = ()
    """Those that its models read, if that is known."""
