"""A source's `kafka` table."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from stream_bayes.errors import ConfigError
from stream_bayes.settings import Settings

Milliseconds = Annotated[int, Meta(ge=100, le=300_000)]
Bytes = Annotated[int, Meta(ge=1_000, le=2**28)]

# Only to tell someone who writes these what ours are.
LIBRDKAFKA_NAMES = {
    "security_protocol": "security.protocol",
    "sasl_plain_username": "sasl.username",
    "sasl_plain_password": "sasl.password",
    "ssl_cafile": "ssl.ca.location",
    "ssl_certfile": "ssl.certificate.location",
    "ssl_keyfile": "ssl.key.location",
    "ssl_password": "ssl.key.password",
    "client_id": "client.id",
    "client_rack": "client.rack",
    "fetch_max_bytes": "fetch.max.bytes",
    "max_partition_fetch_bytes": "max.partition.fetch.bytes",
}
_PASSWORD_LOGIN = ("sasl_plain_username", "sasl_plain_password")
_TOKEN_LOGIN = tuple(
    f"sasl_oauthbearer_{name}" for name in ("token_endpoint_url", "client_id", "client_secret")
)


@dataclass(frozen=True, kw_only=True)
class KafkaOptions(Settings):
    """How to reach the brokers, under kafka-python's names."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    """PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER."""
    sasl_plain_username: str | None = None
    """The user, for PLAIN and SCRAM."""
    sasl_plain_password: str | None = field(default=None, repr=False)
    """The password, for PLAIN and SCRAM."""
    sasl_oauthbearer_token_endpoint_url: str | None = field(default=None, repr=False)
    """Where OAUTHBEARER gets its tokens."""
    sasl_oauthbearer_client_id: str | None = None
    """The client's id at the token endpoint."""
    sasl_oauthbearer_client_secret: str | None = field(default=None, repr=False)
    """The client's secret."""
    sasl_oauthbearer_scope: str | None = None
    """The scope to ask for."""
    sasl_oauthbearer_extensions: dict[str, str] = field(default_factory=dict)
    """SASL extensions, sent to the brokers with the token."""
    ssl_cafile: str | None = None
    """The PEM file of authorities to trust, if not the system's."""
    ssl_certfile: str | None = None
    """The PEM file of the client's certificate."""
    ssl_keyfile: str | None = None
    """The PEM file of the client's key."""
    ssl_password: str | None = field(default=None, repr=False)
    """The password of the client's key."""
    ssl_check_hostname: bool = True
    """Whether a broker's certificate must name its host."""
    client_id: str = "stream-bayes"
    """The name that brokers see."""
    client_rack: str = ""
    """The rack, to read from a near replica."""
    require_topic_id: bool = True
    """Whether to refuse a broker that gives topics no id."""
    session_timeout_ms: Milliseconds = 6_000
    """How long a dead worker keeps its partitions."""
    bootstrap_timeout_ms: Milliseconds = 5_000
    """How long to try the brokers before saying that they're away."""
    request_timeout_ms: Annotated[int, Meta(ge=1_000, le=300_000)] = 15_000
    """How long to wait for a broker's answer."""
    fetch_max_bytes: Bytes = 8 * 2**20
    """The compressed bytes in one fetch."""
    # As large as a whole fetch, since one long batch costs the store less than several short ones.
    max_partition_fetch_bytes: Bytes = 8 * 2**20
    """The compressed bytes of one partition in one fetch."""

    @property
    def uses_sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")

    @property
    def uses_oauth(self) -> bool:
        return self.uses_sasl and self.sasl_mechanism == "OAUTHBEARER"

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    def _check(self) -> None:
        self._check_login()
        for name in ("ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_password"):
            if getattr(self, name) and not self.uses_tls:
                raise ConfigError(f"{name}: needs security_protocol SSL or SASL_SSL.")
        if self.ssl_keyfile and not self.ssl_certfile:
            raise ConfigError("ssl_certfile: missing. ssl_keyfile needs it.")

    def _check_login(self) -> None:
        for_token = (*_TOKEN_LOGIN, "sasl_oauthbearer_scope", "sasl_oauthbearer_extensions")
        for name in (*_PASSWORD_LOGIN, *for_token):
            if getattr(self, name) and not self.uses_sasl:
                raise ConfigError(f"{name}: needs security_protocol SASL_SSL or SASL_PLAINTEXT.")
            if getattr(self, name) and (name in for_token) != self.uses_oauth:
                fitting = "OAUTHBEARER" if name in for_token else "PLAIN or SCRAM"
                raise ConfigError(f"{name}: needs sasl_mechanism {fitting}.")
        for name in _TOKEN_LOGIN if self.uses_oauth else _PASSWORD_LOGIN:
            if self.uses_sasl and not getattr(self, name):
                raise ConfigError(f"{name}: missing. A login by {self.sasl_mechanism} needs it.")
