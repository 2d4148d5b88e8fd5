"""kafka-python's failures, as errors that say what to do and whether waiting may help."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kafka import errors

from stream_bayes.errors import SourceError, UnavailableError

MAY_NOT_READ = "this user may not read the topic. Grant Describe and Read on it"
_LOGIN = "sasl_mechanism, and sasl_plain_username and sasl_plain_password, or the token's scope"
_FATAL = {
    errors.SaslAuthenticationFailedError: f"the broker refused the login. Check {_LOGIN}",
    errors.UnsupportedSaslMechanismError: "the broker lacks this sasl_mechanism. Set another",
    errors.IllegalSaslStateError: "this port takes no login. Check security_protocol",
    errors.IncompatibleBrokerVersion: "this is a controller's port, or Kafka older than 0.11",
    errors.TopicAuthorizationFailedError: MAY_NOT_READ,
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


def explained(url: str, error: BaseException) -> SourceError | UnavailableError:
    for kind, advice in _FATAL.items():
        if isinstance(error, kind):
            return SourceError(f"{url}: {advice}.")
    if _UNTRUSTED in str(error):
        why = str(error).partition(f"{_UNTRUSTED}] ")[2].partition(" (_ssl")[0]
        return SourceError(f"{url}: {why}. Check ssl_cafile, and the broker's host name.")
    return UnavailableError(f"{url}: {_message_of(error)}")


@contextmanager
def bootstrap_errors(url: str, thread_name: str, *, logs_in: bool) -> Iterator[None]:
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


class _CauseCollector(logging.Handler):
    """A client that can't start raises a bare timeout, and gives the causes only to its log."""

    def __init__(self, thread_name: str) -> None:
        super().__init__()
        self._thread_name = thread_name
        self.causes: list[Exception] = []

    def emit(self, record: logging.LogRecord) -> None:
        if threading.current_thread().name.endswith(self._thread_name):
            self.causes += [given for given in record.args or () if isinstance(given, Exception)]


def _message_of(error: BaseException) -> str:
    cause = error.args[0] if len(error.args) == 1 else None
    return _message_of(cause) if isinstance(cause, Exception) else str(cause or error)
