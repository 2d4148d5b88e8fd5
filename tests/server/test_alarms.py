"""An outage, through a real process: the report, the metrics, the log and a webhook."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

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
    assert message["figures"] == model["rows"][0]
    assert [(one["group"]["p"], one["end"] is None) for one in model["alarms"]] == [
        ("zip", False),
        ("acme", True),
    ]
    assert [row["successes"] for row in steps] == [70, 70, 97, 97]
