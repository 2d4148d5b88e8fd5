"""A topic's URL and connection settings, the clients that connect with them, and their errors."""

import logging
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

from kafka import KafkaAdminClient, OffsetAndMetadata, OffsetSpec, TopicPartition, errors
from kafka.net import KafkaConnectionManager, KafkaNetClient, NetworkSelector

from stream_bayes.errors import ConfigError, SourceError, UnavailableError, did_you_mean
from stream_bayes.settings import from_table, setting_named
from stream_bayes.sources.kafka.options import LIBRDKAFKA_NAMES, KafkaOptions
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.waiting import Backoff

Answer = TypeVar("Answer")

_BROKER = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?"
_URL = re.compile(rf"kafka://({_BROKER}(?:,{_BROKER})*)/([\w.-]{{1,249}})", re.ASCII)
_FIRST_ATTEMPT_MS = 1_000
_SHARED_OPTIONS = (
    "security_protocol",
    "sasl_mechanism",
    "sasl_plain_username",
    "sasl_plain_password",
    "client_id",
    "request_timeout_ms",
)

_LOGIN = "sasl_mechanism, and sasl_plain_username and sasl_plain_password, or the token's scope"
_FATAL = {
    errors.SaslAuthenticationFailedError: f"the broker refused the login. Check {_LOGIN}",
    errors.UnsupportedSaslMechanismError: "the broker lacks this sasl_mechanism. Set another",
    errors.IllegalSaslStateError: "this port takes no login. Check security_protocol",
    errors.IncompatibleBrokerVersion: "this is a controller's port, or Kafka older than 0.11",
    errors.TopicAuthorizationFailedError: (
        "this user may not read the topic. Grant Describe and Read on it"
    ),
    errors.GroupAuthorizationFailedError: (
        "this user may not join the consumer group. Grant Read on it, or name another with `group`"
    ),
    errors.InconsistentGroupProtocolError: (
        "another program uses the consumer group. Name another with `group`"
    ),
    errors.InvalidSessionTimeoutError: (
        "the broker doesn't allow this session timeout. Change kafka.session_timeout_ms"
    ),
    errors.CorruptRecordError: "the broker holds a corrupt batch. Repair or delete those records",
}
_UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"


class PartitionOffsets(NamedTuple):
    """The log start offset, the last stable offset and the high watermark."""

    first: int
    stable: int
    """Where reading ends for now: at `end`, or at the first transaction that is still open."""
    end: int


class TopicMetadata(NamedTuple):
    topic_id: str
    partitions: dict[int, PartitionOffsets]


class _Network(KafkaNetClient):  # type: ignore[misc]
    def __init__(self, net: Any, **config: Any) -> None:
        self.manager = KafkaConnectionManager(net, **config)
        super().__init__(net, self.manager)
        # kafka-python 3.0 drops this as a keyword, and would bring a deleted topic back.
        self.cluster.config["allow_auto_create_topics"] = False


class TopicEndpoint:
    def __init__(self, settings: SourceSettings) -> None:
        found = _URL.fullmatch(settings.url)
        if not found or any(int(port) > 65_535 for port in re.findall(r":(\d+)[,/]", found[0])):
            # The URL isn't quoted: it may hold a password.
            raise ConfigError(
                "A topic is written kafka://host:port/topic, with commas between several brokers. "
                "A user and a password go in the source's `kafka` table."
            )
        self.url, self.brokers, self.topic = found[0], found[1], found[2]
        with setting_named("kafka", joint="."):
            for ours, theirs in LIBRDKAFKA_NAMES.items():
                if theirs in settings.kafka:
                    raise ConfigError(f'{theirs}: write it as "{ours}".')
            self.options = from_table(KafkaOptions, settings.kafka)
            self._tls = _broker_tls(self.options) if self.options.uses_tls else None
            self.tokens = None
            if self.options.uses_oauth:
                from stream_bayes.sources.kafka.oauth import TokenProvider  # httpx is slow to load.

                self.tokens = TokenProvider(self.url, self.options)

    def connect(self, kind: Callable[..., Any], **config: Any) -> Any:
        """One of kafka-python's clients, connected."""
        if self.tokens:
            self.tokens.current()  # Here its failure can be told. The client would only time out.
        # It retries even a wrong password until its timeout, so the first attempts are short.
        left, attempt = self.options.bootstrap_timeout_ms, _FIRST_ATTEMPT_MS
        while left > attempt:
            with suppress(UnavailableError):
                return self._attempt(kind, bootstrap_timeout_ms=attempt, **config)
            left, attempt = left - attempt, 2 * attempt
        return self._attempt(kind, bootstrap_timeout_ms=left, **config)

    def _attempt(self, kind: Callable[..., Any], **config: Any) -> Any:
        thread_name, networks = uuid4().hex, []

        def network(**given: Any) -> Any:
            networks.append(_Network(NetworkSelector(client_id=thread_name), **given))
            return networks[0]

        try:
            with _bootstrap_errors(self.url, thread_name, logs_in=self.options.uses_sasl):
                return kind(
                    bootstrap_servers=self.brokers.split(","),
                    ssl_context=self._tls,
                    sasl_oauth_token_provider=self.tokens,
                    reconnect_backoff_ms=200,
                    reconnect_backoff_max_ms=2_000,
                    kafka_client=network,
                    **{name: getattr(self.options, name) for name in _SHARED_OPTIONS},
                    **config,
                )
        except BaseException:
            # A client that fails to start would leave its thread and sockets behind.
            for started in networks:
                started.close()
            raise


class TopicAdmin:
    def __init__(self, endpoint: TopicEndpoint) -> None:
        self._endpoint = endpoint
        self._admin = endpoint.connect(KafkaAdminClient)

    def topic_id(self) -> str:
        return str(self._with_retries(self._described)["topic_id"])

    def metadata(self) -> TopicMetadata:
        return self._with_retries(self._fetch_metadata)

    def commit_group_offsets(self, group: str, offsets: dict[int, int]) -> None:
        """Set the offsets of a group that has no members. Only lag monitors depend on it."""
        with suppress(errors.KafkaError):
            self._admin.alter_group_offsets(group, as_commit(self._endpoint.topic, offsets))

    def close(self) -> None:
        self._admin.close()

    def _fetch_metadata(self) -> TopicMetadata:
        topic = self._described()
        numbers = sorted(partition["partition_index"] for partition in topic["partitions"])
        first = self._offsets(numbers, OffsetSpec.EARLIEST)
        stable = self._offsets(numbers, OffsetSpec.LATEST, committed=True)
        end = self._offsets(numbers, OffsetSpec.LATEST)
        partitions = {p: PartitionOffsets(first[p], stable[p], end[p]) for p in numbers}
        return TopicMetadata(str(topic["topic_id"]), partitions)

    def _described(self) -> Any:
        name = self._endpoint.topic
        (topic,) = self._admin.describe_topics([name])
        failure = errors.for_code(topic["error_code"])
        if failure in (errors.UnknownTopicOrPartitionError, errors.InvalidTopicError):
            others = [other for other in self._admin.list_topics() if not other.startswith("__")]
            advice = did_you_mean(name, others) or " Create it first."
            raise UnavailableError(f'{self._endpoint.url}: there is no topic "{name}".{advice}')
        if failure is not errors.NoError:
            raise failure()
        has_id = str(topic.get("topic_id") or "").strip("0-")
        if not has_id and self._endpoint.options.require_topic_id:
            raise SourceError(
                f"{self._endpoint.url}: the broker gives topics no id, so a topic that is made "
                "again would lose events unnoticed. Use a broker with topic ids, such as Kafka 2.8 "
                "or later, or accept that with kafka.require_topic_id = false."
            )
        return topic

    def _offsets(self, numbers: list[int], spec: Any, committed: bool = False) -> dict[int, int]:
        found = self._admin.list_partition_offsets(
            {TopicPartition(self._endpoint.topic, partition): spec for partition in numbers},
            "read_committed" if committed else "read_uncommitted",
        )
        return {asked.partition: answer.offset for asked, answer in found.items()}

    def _with_retries(self, ask: Callable[[], Answer]) -> Answer:
        """Retry until the bootstrap timeout, since a change of leader is not an outage."""
        deadline = time.monotonic() + self._endpoint.options.bootstrap_timeout_ms / 1000
        backoff = Backoff(first_seconds=0.1, longest_seconds=0.4)
        while True:
            try:
                return ask()
            except errors.KafkaError as error:
                failure = explained(self._endpoint.url, error)
                if not isinstance(failure, UnavailableError):
                    raise failure from None
                if time.monotonic() > deadline:
                    raise UnavailableError(
                        f"{self._endpoint.url}: the topic's brokers don't answer "
                        f"({type(error).__name__}). If they are running, check that their "
                        "advertised.listeners can be reached from here."
                    ) from None
            time.sleep(backoff.failed())


def as_commit(topic: str, offsets: dict[int, int]) -> dict[Any, Any]:
    return {
        TopicPartition(topic, partition): OffsetAndMetadata(offset, "", -1)
        for partition, offset in offsets.items()
    }


def explained(url: str, error: BaseException) -> SourceError | UnavailableError:
    """kafka-python's failure, as an error that says what to do and whether waiting may help."""
    for kind, advice in _FATAL.items():
        if isinstance(error, kind):
            return SourceError(f"{url}: {advice}.")
    if _UNTRUSTED in str(error):
        why = str(error).partition(f"{_UNTRUSTED}] ")[2].partition(" (_ssl")[0]
        return SourceError(f"{url}: {why}. Check ssl_cafile, and the broker's host name.")
    return UnavailableError(f"{url}: {_message_of(error)}")


class _CauseCollector(logging.Handler):
    """A client that can't start raises a bare timeout, and gives the causes only to its log."""

    def __init__(self, thread_name: str) -> None:
        super().__init__()
        self._thread_name = thread_name
        self.causes: list[Exception] = []

    def emit(self, record: logging.LogRecord) -> None:
        if threading.current_thread().name.endswith(self._thread_name):
            self.causes += [given for given in record.args or () if isinstance(given, Exception)]


def _broker_tls(options: KafkaOptions) -> ssl.SSLContext:
    from stream_bayes.sources.http_client import tls_context

    try:
        context = tls_context(options.ssl_cafile)
    except OSError as error:
        raise ConfigError(
            f"ssl_cafile: {options.ssl_cafile}: {error.strerror}. Name a PEM file of certificates."
        ) from None
    context.check_hostname = options.ssl_check_hostname
    try:
        if options.ssl_certfile:
            # With None for a password, OpenSSL would wait for one on the terminal.
            password = options.ssl_password or ""
            context.load_cert_chain(options.ssl_certfile, options.ssl_keyfile, password)
    except OSError as error:
        raise ConfigError(
            f"ssl_certfile: {error.strerror}. Check it, ssl_keyfile and ssl_password; "
            "the files are PEM."
        ) from None
    return context


@contextmanager
def _bootstrap_errors(url: str, thread_name: str, *, logs_in: bool) -> Iterator[None]:
    """Explain why the client that runs on this thread can't start."""
    log = _CauseCollector(thread_name)
    logger = logging.getLogger("kafka.net.manager")
    logger.addHandler(log)
    try:
        yield
    except errors.KafkaError as error:
        causes = [*log.causes, error]
        for cause in causes:
            if isinstance(failure := explained(url, cause), SourceError):
                raise failure from None
        # The client loses a refusal when the broker hangs up right after it.
        maybe_refused = logs_in and not _message_of(causes[0]).endswith(("REFUSED", "refused"))
        suspects = f", {_LOGIN}" if maybe_refused else " if the port needs TLS or a login"
        raise UnavailableError(
            f"{url}: no broker answers ({_message_of(causes[0])}). "
            f"Check the address, and kafka.security_protocol{suspects}."
        ) from None
    finally:
        logger.removeHandler(log)


def _message_of(error: BaseException) -> str:
    cause = error.args[0] if len(error.args) == 1 else None
    return _message_of(cause) if isinstance(cause, Exception) else str(cause or error)
