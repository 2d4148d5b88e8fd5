"""Real processes, many callers, and a kill."""

import http.client
import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import polars as pl

from tests.services import eventually

CONFIG = """
listen = "${LISTEN}"
sources.tickets.url = "http"
classifiers.routing = { label = "category", text = "text", key = "ticket" }
"""


def routing(server):
    return server.get("/v1/report").json()["models"]["routing"]


def test_8_clients_with_1000_learns_each_make_8000(product, tmp_path):
    (tmp_path / "tickets.toml").write_text(CONFIG)
    server = product("run", "tickets.toml").ready()

    def teach(client):
        example = json.dumps({"features": {"text": "same words"}, "label": client}).encode()
        with closing(http.client.HTTPConnection(server.listen, timeout=60)) as connection:
            for _ in range(1_000):
                connection.request("POST", "/v1/models/routing/learn", example)
                answer = connection.getresponse()
                assert (answer.status, json.load(answer)["stored"]) == (200, 1)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(teach, range(8)))
    eventually(lambda: routing(server)["events"] >= 8_000)
    assert [(row["successes"], row["trials"]) for row in routing(server)["rows"]] == [
        (1_000, 8_000)
    ] * 8


def tables(store):
    with closing(sqlite3.connect(store)) as sqlite:
        query = "SELECT tab, key, n FROM counts WHERE tab IN ('entries', 'classes') AND n != 0"
        return set(sqlite.execute(query))


def requests_for(rows, *, size, delay):
    """Features by id, and each label `delay` rows after them."""
    for start in range(0, len(rows) + delay, size):
        asked = rows[start : start + size]
        known = rows[max(start - delay, 0) : max(start - delay + size, 0)]
        yield "predict", [{"id": id, "features": {"text": text}} for id, text, _ in asked]
        yield "learn", [{"id": id, "label": label} for id, _, label in known]


def test_banking77_with_late_labels_and_a_kill_ends_with_the_tables_of_classify(
    product, cli, public_data, tmp_path
):
    file = public_data / "banking77.csv.gz"
    rows = pl.read_csv(file).with_row_index().select("index", "text", "category").rows()
    requests = list(requests_for(rows, size=100, delay=500))
    (tmp_path / "tickets.toml").write_text(CONFIG)
    server, unanswered = product("run", "tickets.toml").ready(), 0
    for number, (route, body) in enumerate(requests):
        if number == len(requests) // 2:
            threading.Timer(0.02, server.kill).start()
        send = {"json": body, "headers": {"Idempotency-Key": str(number)}}
        try:
            answer = server.post(f"/v1/models/routing/{route}", **send)
        except (ConnectionError, RuntimeError):
            server, unanswered = product("run", "tickets.toml").ready(), unanswered + 1
            answer = server.post(f"/v1/models/routing/{route}", **send)
        answer.raise_for_status()
    eventually(lambda: routing(server)["events"] >= 2 * len(rows))
    report = routing(server)
    assert (unanswered, report["events"], server.stop()) == (1, 2 * len(rows), 0)

    batch = cli(
        "classify", file, "--label", "category", "--text", "text", "--store", "b.db", "--json"
    )
    assert report["scores"].pop("live")["accuracy"] < report["scores"]["served"]["accuracy"]
    assert report["scores"] == batch.json["models"]["classify"]["scores"]
    assert len(tables(tmp_path / "b.db")) > len(rows)
    assert tables(tmp_path / "tickets.db") == tables(tmp_path / "b.db")
