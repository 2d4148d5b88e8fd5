import gc
import os
import re
import signal
import socket
import sys

import httpx
import pytest

from stream_bayes.errors import ConfigError
from stream_bayes.server.listening import short_pauses
from tests.services import eventually

RATE = ("rate", "http", "--success", "paid", "--follow", "--json", "--store", "s.db", "--listen")


@pytest.mark.parametrize("listen", ["8420", ":8420", "localhost", "::1:80", "a:b", "[::1]:65536"])
def test_a_bad_address_is_refused_with_the_right_form(serve, listen):
    with pytest.raises(ConfigError, match=r"is not HOST:PORT.*127\.0\.0\.1:8420"):
        serve(listen=listen)


def test_a_host_that_cannot_be_a_name_is_refused(serve):
    with pytest.raises(ConfigError, match="not a known host"):
        serve(listen="a..b:8420")


def test_a_port_in_use_is_one_line_and_exit_2(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = cli(*RATE, f"127.0.0.1:{taken.getsockname()[1]}")
    assert outcome.code == 2
    assert re.fullmatch(r"stream-bayes: listen: \S+ is in use\. .*\n", outcome.err)


def test_ipv6_is_served_where_the_machine_has_it(serve):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        with pytest.raises(ConfigError, match=r"\[::1\]:0"):
            serve(listen="[::1]:0")
    else:
        server = serve(listen="[::1]:0")
        assert re.fullmatch(r"http://\[::1\]:[1-9]\d*", server.url)
        assert server.get("/v1/report").status_code == 200


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_exits_0_with_every_answered_post_in_the_report(product, ending):
    running, events = product(*RATE, "127.0.0.1:0"), [{"paid": 1}, {"paid": 0}] * 10_000
    url = eventually(lambda: re.search(r"Serving at (\S+)", running.err))[1]
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        eventually(lambda: client.get("/readyz").is_success)
        (source,) = client.get("/v1/health").json()["sources"]
        client.post(f"/v1/sources/{source}/events", json=events).raise_for_status()
        os.kill(running.process.pid, ending)
        assert running.wait() == 0
    assert running.json["models"]["rate"]["events"] == len(events)
    assert running.err.count("\n") == 1


def test_pauses_are_short_while_it_serves_and_as_they_were_afterwards():
    before = sys.getswitchinterval()
    with short_pauses():
        assert sys.getswitchinterval() < before and gc.get_freeze_count()
    assert (sys.getswitchinterval(), gc.get_freeze_count()) == (before, 0)
