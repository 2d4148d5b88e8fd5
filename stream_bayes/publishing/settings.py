"""A destination's settings: one `[publish.NAME]` table."""

import binascii
from base64 import b64decode
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self, get_args
from urllib.parse import urlsplit

from stream_bayes.errors import ConfigError, did_you_mean
from stream_bayes.publishing.messages import Destination
from stream_bayes.report import StateType
from stream_bayes.settings import (
    Names,
    Settings,
    listed,
    parse_duration,
    setting_named,
)
from stream_bayes.sources.settings import SourceSettings

CHANGES: tuple[str, ...] = get_args(StateType)
ESTIMATES, PREDICTIONS = "estimates", "predictions"
_SECRET_PREFIX = "whsec_"


@dataclass(frozen=True, kw_only=True)
class PublishSettings(Settings):
    """Where messages go, and which."""

    url: str = field(repr=False)
    """`https://…` or `kafka://host:port/topic`."""
    on: Names = field(default_factory=lambda: list(CHANGES))
    """Any of `alarm`, `decision`, `split`, `check`, `drift`, `unlearn` and `source`, which are the
    default, `estimates` and `predictions`."""
    secret: str | None = field(default=None, repr=False)
    """Signs a webhook: `whsec_` and then base64."""
    every: str = "1s"
    """How often changed estimates are sent."""
    kafka: dict[str, Any] = field(default_factory=dict, repr=False)
    """Kafka settings; by default those of a source with the same brokers."""

    def _check(self) -> None:
        known = [*CHANGES, ESTIMATES, PREDICTIONS]
        if not self.on:
            raise ConfigError(f"on: it is empty.{did_you_mean('', known)}")
        for kind in listed(self.on):
            if kind not in known:
                raise ConfigError(f'on: "{kind}" is unknown.{did_you_mean(kind, known)}')
        with setting_named("every"):
            parse_duration(self.every)
        if self._is_topic:
            if self.secret is not None:
                raise ConfigError("secret: only webhooks are signed. A login goes in `kafka`.")
        elif not _is_http(self.url):  # It isn't quoted: a webhook's URL is its password.
            raise ConfigError("url: write it as https://host/path or kafka://host:port/topic.")
        elif self.kafka:
            raise ConfigError("kafka: only a kafka:// url takes these settings.")
        self._signing_key()

    def takes(self, kind: str) -> bool:
        return kind in listed(self.on)

    def among(self, sources: Iterable[SourceSettings], resolve: Callable[[str], str]) -> Self:
        """With its files resolved, or else the Kafka settings of a source on the same brokers."""
        if not self._is_topic:
            return self
        own = SourceSettings(url=self.url, kafka=self.kafka).with_paths(resolve)
        alike = [one for one in sources if one.topic and _brokers(one.url) == _brokers(self.url)]
        if any(one.topic == own.topic for one in alike) and (
            self.takes(ESTIMATES) or self.takes(PREDICTIONS)
        ):
            raise ConfigError("url: a source reads this topic, which would loop. Name another.")
        return replace(self, kafka=own.kafka or next((one.kafka for one in alike), {}))

    def open(self) -> Destination:
        """It connects only when it is first used."""
        if self._is_topic:
            from stream_bayes.publishing.topic import Topic

            return Topic(self.url, self.kafka, compacted=listed(self.on) == [ESTIMATES])
        from stream_bayes.publishing.webhook import Webhook

        return Webhook(self.url, self._signing_key())

    @property
    def _is_topic(self) -> bool:
        return self.url.startswith("kafka://")

    def _signing_key(self) -> bytes | None:
        if self.secret is None:
            return None
        text = self.secret.strip().removeprefix(_SECRET_PREFIX).rstrip("=")
        try:
            key = b64decode(text + "=" * (-len(text) % 4), validate=True)
        except (binascii.Error, ValueError):
            key = b""
        if not key:
            raise ConfigError(
                "secret: receivers read it as base64, after an optional whsec_. "
                "Make one with: echo whsec_$(openssl rand -base64 32)"
            )
        return key


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url.strip())
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _brokers(url: str) -> set[str]:
    return set(url.removeprefix("kafka://").rpartition("/")[0].split(","))
