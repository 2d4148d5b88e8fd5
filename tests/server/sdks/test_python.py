"""The vendors' own Python packages, each in a process of its own."""

import subprocess
import sys

import pytest

from tests.services.sdks import PYTHON_SDKS, sdk

pytestmark = pytest.mark.slow

TRACK = """
from {module} import Client
client = Client(KEY, host=HOST, on_error=lambda error, _: print(error), {options})
client.identify("ann", dict(plan="pro"))
for number in range(30):
    client.track("ann", "Order Completed", dict(paid=number < 10, total=float("nan")))
client.flush()
"""
CAPTURE = """
from posthog import Posthog
client = Posthog(KEY, host=HOST, on_error=lambda error, _: print(error), {options})
assert not client.get_all_flags("ann")
for number in range(30):
    client.capture(distinct_id="ann", event="Order Completed", properties=dict(paid=number < 10))
client.capture_exception(ValueError("oops"), distinct_id="ann")
client.flush()
"""
PROGRAMS = dict(
    zip(
        PYTHON_SDKS,
        [
            TRACK.format(module="analytics", options=""),
            TRACK.format(module="segment.analytics", options="gzip=True"),
            TRACK.format(module="rudder_analytics", options=""),
            TRACK.format(module="rudderstack.analytics", options=""),
            CAPTURE.format(options=""),
            CAPTURE.format(options="gzip=True"),
            CAPTURE.format(options="capture_compression='zstd'"),
        ],
        strict=True,
    )
)


def run(package, host, key):
    program = f"KEY, HOST = {key!r}, {host!r}\n{PROGRAMS[package]}"
    done = subprocess.run(
        [sys.executable, "-c", program],
        env={"PYTHONPATH": str(sdk(package))},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("package", PYTHON_SDKS)
def test_a_batch_that_the_sdk_retries_counts_once(site, lost_answer, package):
    server = site()
    assert run(package, server.host, server.token) == ""
    assert lost_answer[0].message_ids == lost_answer[1].message_ids
    assert server.orders() == ([(30, 10)], 0)


@pytest.mark.parametrize("package", [PYTHON_SDKS[1], PYTHON_SDKS[3], PYTHON_SDKS[6]])
def test_the_sdk_tells_its_user_of_a_wrong_key(site, package):
    server = site()
    assert "the write key is wrong" in run(package, server.host, "another-key")
    assert server.stored() == 0


@pytest.mark.parametrize("package", PYTHON_SDKS)
def test_a_batch_that_finds_the_server_behind_comes_again(site, fall_behind, package):
    backlogs = fall_behind(server := site())
    assert run(package, server.host, server.key) == ""
    assert not backlogs and server.orders() == ([(30, 10)], 0)
