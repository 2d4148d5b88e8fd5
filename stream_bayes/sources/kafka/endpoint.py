"""A topic's URL and connection settings, and the clients that connect with them."""

import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import uuid4

from kafka.net.compat import KafkaNetClient
from kafka.net.selector import NetworkSelector

from stream_bayes.errors import ConfigError, UnavailableError
from stream_bayes.settings import from_table, setting_named
from stream_bayes.sources.kafka.failures import bootstrap_errors
from stream_bayes.sources.kafka.options import (
    LIBRDKAFKA_NAMES,
    KafkaOptions,
    uses_oauth,
    uses_sasl,
    uses_tls,
)
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.sources.tls import tls_context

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
                    raise ConfigError(f'{theirs}: write it as "{ours}", for either client.')
            self.options = from_table(KafkaOptions, settings.kafka)
            self._tls = _broker_tls(self.options) if uses_tls(self.options) else None
            self.tokens = None
            if uses_oauth(self.options):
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
            networks.append(KafkaNetClient(NetworkSelector(client_id=thread_name), **given))
            # kafka-python 3.0 drops this as a keyword, and would bring a deleted topic back.
            networks[0].cluster.config["allow_auto_create_topics"] = False
            return networks[0]

        try:
            with bootstrap_errors(self.url, thread_name, logs_in=uses_sasl(self.options)):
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


def _broker_tls(options: KafkaOptions) -> ssl.SSLContext:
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
