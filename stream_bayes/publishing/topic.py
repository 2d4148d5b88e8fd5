"""Writing messages to a Kafka topic."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer, errors
from kafka.admin import ConfigResource
from kafka.record.default_records import DefaultRecordBatchBuilder

from stream_bayes.errors import ConfigError, SourceError, UnavailableError
from stream_bayes.publishing.messages import DeliveryError
from stream_bayes.sources.kafka.endpoint import TopicEndpoint
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.store.outbox import Record

_SEND_SECONDS = 10
_MAY_NOT_WRITE = "this user may not write the topic. Create it, and grant Describe and Write on it"
_NO_KEY = "the topic is compacted, and the message has no key"
_TOO_LARGE = "the message is larger than the topic's max.message.bytes"
_MOST_BYTES = 2**26  # A broker hangs up on a request of 100 MiB, and gives no reason.
_BATCH_BYTES, _KAFKAS_BATCH_BYTES, _BATCH_HEADER_BYTES = 2**18, 2**14, 61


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
        self._largest_taken, self._takes_keyless = 0, False

    def send(self, records: Sequence[Record]) -> dict[Record, str]:
        """A record that is unlike any that the topic has taken goes alone.

        A refused one fails its whole batch while later batches pass, which would break the order.
        The topic's config is no guide, since a writer needs no right to read it.
        """
        refused, safe, too_large, needs_key = {}, [], math.inf, False
        with self._explained():
            for record in records:
                size = _size_of(record)
                if size >= too_large:
                    refused[record] = _TOO_LARGE
                elif needs_key and not record.key:
                    refused[record] = _NO_KEY
                elif size <= self._largest_taken and (record.key or self._takes_keyless):
                    safe.append(record)
                else:
                    self._produce(safe)
                    safe = []
                    if reason := self._try_alone(record):
                        refused[record] = reason
                    needs_key |= reason == _NO_KEY
                    too_large = size if reason == _TOO_LARGE else too_large
            self._produce(safe)
        return refused

    def check(self, examples: Sequence[Record] = ()) -> str:
        with self._explained(), closing(self._endpoint.connect(KafkaAdminClient)) as admin:
            if self._exists(admin):
                config = self._config(admin)
            else:
                self._create(admin, validate_only=True)
                return f"its topic will be created{', compacted' if self._compacted else ''}"
        if "compact" in config.get("cleanup.policy", "") and not all(one.key for one in examples):
            raise DeliveryError(
                "its topic is compacted, and so refuses predictions that have no key. "
                "Give the classifier a `key` or its source an `id`, or name another topic"
            )
        largest = max(map(_size_of, examples), default=0)
        if largest > float(config.get("max.message.bytes", math.inf)):
            raise DeliveryError(
                f"a message has {largest:,} bytes. Raise its topic's max.message.bytes"
            )
        return "its topic exists"

    def close(self) -> None:
        self._largest_taken, self._takes_keyless = 0, False
        if self._producer is not None:
            producer, self._producer = self._producer, None
            with suppress(errors.KafkaError):
                producer.close(timeout=0)

    def _try_alone(self, record: Record) -> str | None:
        """Why the topic refuses it, if it does."""
        try:
            self._produce([record])
        except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
            self.close()  # A refusal leaves a gap in the producer's sequence numbers.
            return _TOO_LARGE
        except errors.InvalidRecordError:
            if record.key:
                raise
            self.close()
            return _NO_KEY
        self._largest_taken = max(self._largest_taken, _size_of(record))
        self._takes_keyless |= not record.key
        return None

    def _produce(self, records: Sequence[Record]) -> None:
        if not records:
            return
        if self._producer is None:
            with closing(self._endpoint.connect(KafkaAdminClient)) as admin:
                self._create_if_missing(admin)
                limit = int(self._config(admin).get("max.message.bytes", _KAFKAS_BATCH_BYTES))
            self._producer = self._endpoint.connect(
                KafkaProducer,
                acks="all",
                enable_idempotence=True,
                linger_ms=5,
                # kafka-python 3.0 splits a batch that is too large, but then fails its flush.
                batch_size=min(_BATCH_BYTES, limit),
                max_request_size=_MOST_BYTES,
                max_block_ms=_SEND_SECONDS * 1_000,
                # The client wants it longer than a request. `flush` is what bounds the wait.
                delivery_timeout_ms=self._endpoint.options.request_timeout_ms
                + _SEND_SECONDS * 1_000,
                metrics_enabled=False,
            )
        sent = [
            self._producer.send(self._endpoint.topic, one.body or None, one.key.encode() or None)
            for one in records
        ]
        self._producer.flush(_SEND_SECONDS)
        for future in sent:
            future.get(0)

    def _config(self, admin: Any) -> dict[str, str]:
        """Empty if this user may not read it."""
        name = self._endpoint.topic
        found = admin.describe_configs([ConfigResource("TOPIC", name)], config_filter="all")
        return {key: one["value"] for key, one in found["topic"][name].items()}

    def _create_if_missing(self, admin: Any) -> None:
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


def _size_of(record: Record) -> int:
    """Of a batch that holds it alone, which is what a broker judges."""
    key, value = record.key.encode() or None, record.body or None
    size: int = DefaultRecordBatchBuilder.size_in_bytes(0, 0, key, value, [])
    return _BATCH_HEADER_BYTES + size
