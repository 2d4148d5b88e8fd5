"""Writing messages to a Kafka topic."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer, errors

from stream_bayes.errors import ConfigError, SourceError, UnavailableError
from stream_bayes.publishing.messages import DeliveryError
from stream_bayes.sources.kafka.endpoint import TopicEndpoint
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.store.outbox import Record

_SEND_SECONDS = 10
_MAY_NOT_WRITE = "this user may not write the topic. Create it, and grant Describe and Write on it"


class Topic:
    most = 2_000

    def __init__(self, url: str, options: dict[str, Any], *, compacted: bool) -> None:
        try:
            TopicEndpoint(SourceSettings(url=url))
        except ConfigError:
            raise ConfigError(
                "url: write it as kafka://host:port/topic. A login goes in `kafka`."
            ) from None
        self._endpoint = TopicEndpoint(SourceSettings(url=url, kafka=options))
        self._compacted = compacted
        self._producer: Any = None

    def send(self, records: Sequence[Record]) -> None:
        with self._explained():
            if self._producer is None:
                self._create_if_missing()
                self._producer = self._endpoint.connect(
                    KafkaProducer,
                    acks="all",
                    enable_idempotence=True,
                    linger_ms=5,
                    batch_size=2**18,
                    max_block_ms=_SEND_SECONDS * 1_000,
                    metrics_enabled=False,
                )
            sent = [
                self._producer.send(
                    self._endpoint.topic,
                    record.body or None,
                    record.key.encode() if record.key else None,
                )
                for record in records
            ]
            self._producer.flush(_SEND_SECONDS)
            for future in sent:
                future.get(0)

    def check(self) -> str:
        with self._explained(), closing(self._endpoint.connect(KafkaAdminClient)) as admin:
            if self._exists(admin):
                return "its topic exists"
            self._create(admin, validate_only=True)
            return f"its topic will be created{', compacted' * self._compacted}"

    def close(self) -> None:
        if self._producer is not None:
            producer, self._producer = self._producer, None
            with suppress(errors.KafkaError):
                producer.close(timeout=0)

    def _create_if_missing(self) -> None:
        with closing(self._endpoint.connect(KafkaAdminClient)) as admin:
            if not self._exists(admin):
                with suppress(errors.TopicAlreadyExistsError):
                    self._create(admin)

    def _exists(self, admin: Any) -> bool:
        return self._endpoint.topic in admin.list_topics()

    def _create(self, admin: Any, **how: bool) -> None:
        configs = {"cleanup.policy": "compact"} if self._compacted else {}
        admin.create_topics({self._endpoint.topic: {"configs": configs}}, **how)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (SourceError, UnavailableError, errors.KafkaError) as error:
            self.close()  # Or it would go on sending, after another worker has taken over.
            raise DeliveryError(self._cause_of(error)) from None

    def _cause_of(self, error: Exception) -> str:
        if isinstance(error, errors.TopicAuthorizationFailedError):
            return _MAY_NOT_WRITE
        if isinstance(error, errors.KafkaError):
            return f"the brokers don't take it ({type(error).__name__})"
        words = str(error).removeprefix(f"{self._endpoint.url}: ").rstrip(".")
        hosts = (re.sub(r":\d+$", "", broker) for broker in self._endpoint.brokers.split(","))
        # A host that is named "kafka" must not cost "kafka.security_protocol" its first word.
        named = "|".join(rf"(?<![\w.]){re.escape(host)}(?::\d+)?(?!\.?\w)" for host in hosts)
        return re.sub(named, "…", words)
