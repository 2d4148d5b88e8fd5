"""Ports on loopback."""

import random
import socket

# Below the range that outgoing connections use, so that a stopped server gets its port back.
_PORTS = range(20_000, 32_000)
_given: set[int] = set()


def free_port() -> int:
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _given:
            _given.add(port)
            return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
