"""Serving from a thread of its own, beside the worker."""

import errno
import ipaddress
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import ConfigError
from stream_bayes.server.access import AccessPolicy
from stream_bayes.server.app import app_of
from stream_bayes.server.connections import Server
from stream_bayes.server.interpreter import short_pauses
from stream_bayes.server.service import Service

_ADDRESS = re.compile(r"(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:/\s]+)):(?P<port>[0-9]{1,5})")
_LAST_PORT = 65_535
_EXIT_SECONDS = 15  # Well past the time that requests in hand are given.


class Listener:
    """HOST:PORT. It stays bound from one config to the next, so a reload refuses no caller."""

    def __init__(self, listen: str) -> None:
        host, port = _host_and_port(listen)
        ip = ipaddress.ip_address(_resolved(host, port))
        self._access = AccessPolicy.from_environment(listen, host, loopback=ip.is_loopback)
        self._socket = _bound(listen, str(ip), port)
        shown = "localhost" if ip.is_unspecified else f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}"

    @contextmanager
    def serving(self, reporter: Reporter, worker: Worker) -> Iterator[None]:
        """Signals are left to the caller."""
        self._access.check_write_keys(reporter.config.sources)
        with Service(reporter, worker) as service:
            server = Server(app_of(service, self._access))
            thread = threading.Thread(target=server.run, args=([self._socket.dup()],), daemon=True)
            thread.start()
            try:
                with short_pauses():
                    yield
            finally:
                server.should_exit = True
                thread.join(_EXIT_SECONDS)

    def close(self) -> None:
        self._socket.close()


def _host_and_port(listen: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(listen.strip())
    if not found or int(found["port"]) > _LAST_PORT:
        raise ConfigError(
            f'listen: "{listen}" is not HOST:PORT. Write it as 127.0.0.1:8420 or [::1]:8420.'
        )
    return found["six"] or found["host"], int(found["port"])


def _resolved(host: str, port: int) -> str:
    try:
        # Of a name's addresses IPv4 comes first, since every client tries that one.
        return str(min(socket.getaddrinfo(host, port, proto=socket.IPPROTO_TCP))[4][0])
    except (socket.gaierror, UnicodeError):
        raise ConfigError(f'listen: "{host}" is not a known host. Try 127.0.0.1:{port}.') from None


def _bound(listen: str, address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        both = address == "::" and socket.has_dualstack_ipv6()
        made = socket.create_server((address, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        reason = {
            errno.EADDRINUSE: "is in use. Stop what listens there, or choose another port",
            errno.EADDRNOTAVAIL: f"is not an address of this machine. Try 127.0.0.1:{port}",
            errno.EACCES: "is not allowed. Choose a port above 1023",
        }.get(error.errno or 0, f"can't be used: {error.strerror}")
        raise ConfigError(f"listen: {listen} {reason}.") from None
    # asyncio turns Nagle's 40 ms delay off only for a socket that names TCP as its protocol.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, made.detach())
