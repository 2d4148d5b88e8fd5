"""An outage, through a real process: the report, the metrics, the log and a webhook."""

import json
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.services import Product, eventually

CONFIG = """
store = "paid.db"
listen = "${LISTEN}"
sources.payments = { url = "http", time = "t" }
rates.paid = { trials = "n", successes = "k", by = "p", window = "5m", prior = "past" }
publish.oncall.url = "http://127.0.0.1:${PORT}/hook"
"""


def test_an_outage_is_published_and_an_earlier_one_is_only_listed(tmp_path):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    now = int(time.time())
    events = [
        {"t": now - 60 * age, "p": name, "n": 100, "k": 70 if age in outage else 97}
        for age in range(300, -1, -1)
        for name, outage in (("acme", range(8)), ("zip", range(60, 80)))
    ]
    (tmp_path / "paid.toml").write_text(CONFIG)
    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        env = {"PORT": str(receiver.server_port)}
        with Product("run", "paid.toml", cwd=tmp_path, env=env) as server:
            server.ready().post("/v1/sources/payments/events", json=events).raise_for_status()
            [message] = eventually(lambda: received)
            assert server.get("/v1/changes").json()["changes"] == [message]
            model = server.get("/v1/report").json()["models"]["paid"]
            assert 'stream_bayes_rate_alarm{alarm="low",by_p="acme"' in server.get("/metrics").text
            period = {"since": now - 120, "until": now, "step": "1m"}
            steps = server.get("/v1/report", params=period).json()["models"]["paid"]["rows"]
            assert server.get("/v1/report?step=often").status_code == 422
        receiver.shutdown()
    assert (message["type"], message["state"]) == ("alarm", "low")
    assert message["text"].startswith("paid, p acme: the rate is low since")
    assert message["figures"] == model["incidents"][1]
    assert [(one["group"]["p"], one["end"] is None) for one in model["alarms"]] == [
        ("zip", False),
        ("acme", True),
    ]
    assert [row["successes"] for row in steps] == [70, 70, 97, 97]


@pytest.mark.slow
def test_two_workers_that_are_killed_announce_an_incident_once(tmp_path, postgres_url):
    config = CONFIG.replace("paid.db", postgres_url).replace('by = "p"', 'by = ["p", "land"]')
    (tmp_path / "paid.toml").write_text(config.partition("publish")[0])
    now = int(time.time()) // 60 * 60

    def post(worker, ages, acme):
        events = [
            {"t": now - 60 * age, "p": name, "land": land, "n": 100, "k": k}
            for age in ages
            for name, k in (("acme", acme), ("zip", 97))
            for land in range(10)
        ]
        worker.post("/v1/sources/payments/events", json=events).raise_for_status()

    def pages(worker):
        changes = worker.get("/v1/changes?type=alarm").json()["changes"]
        return [(one["group"], one["state"]) for one in changes]

    with ExitStack() as stack:

        def start():
            return stack.enter_context(Product("run", "paid.toml", cwd=tmp_path)).ready()

        workers = [start(), start()]
        post(workers[0], range(300, 18, -1), 97)
        for turn, ages in enumerate([range(18, 15, -1), range(15, 9, -1), range(9, -1, -1)]):
            post(workers[turn % 2], ages, 60)
            if turn:
                eventually(lambda: pages(workers[0]))
            workers[turn % 2].process.kill()
            workers[turn % 2] = start()
        eventually(lambda: workers[0].get("/v1/report").json()["models"]["paid"]["events"] == 6_020)
        time.sleep(3)  # Each looks twice a second.
        assert pages(workers[0]) == pages(workers[1]) == [({"p": "acme"}, "low")]
