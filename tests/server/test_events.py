import gzip
import json
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_bayes import limits
from tests.services import eventually

ORDERS = [{"provider": "é\n\u2028x", "paid": paid} for paid in (True, False, True)]
LINES = "\n".join(json.dumps(order, ensure_ascii=False) for order in ORDERS).encode()
GOOD = b'{"provider": "acme", "paid": true}'


def test_every_form_of_body_gives_the_same_counts(server):
    forms = [
        {"json": ORDERS},
        {"json": {"batch": ORDERS, "sentAt": "2025-01-01T00:00:00Z"}},
        {"content": LINES},
        {"content": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n") + b"\r\n"},
        {"content": json.dumps(ORDERS, indent=2)},
        {"content": "\n".join(json.dumps(order, indent=2) for order in ORDERS)},
        {"content": iter([LINES[:7], LINES[7:]])},
        {"content": gzip.compress(LINES), "headers": {"Content-Encoding": "gzip"}},
        {"content": zlib.compress(LINES), "headers": {"Content-Encoding": "deflate"}},
    ]
    for form in forms:
        assert server.post_events("orders", **form).json() == {"stored": 3, "repeated": False}
    assert [server.post_events("orders", json=order).json()["stored"] for order in ORDERS] == [
        1,
        1,
        1,
    ]
    assert server.post_events("orders", json=[]).json()["stored"] == 0
    (row,) = server.counted("payments")["rows"]
    assert (row["group"], row["successes"], row["trials"]) == ({"provider": "é\n\u2028x"}, 20, 30)


def test_an_event_that_a_model_cannot_count_is_set_aside_and_its_neighbours_count(server):
    body = [GOOD, b'{"provider": "acme"}', rb'{"provider": "a\u0000", "paid": 1}', GOOD]
    assert server.post_events("orders", content=b"\n".join(body)).json()["stored"] == 4
    report = server.counted("payments")
    assert (report["events"], report["rejected"]) == (2, 2)


def test_a_retry_with_its_key_counts_once_even_when_it_races(serve, store_url):
    server, key = serve(store=store_url), {"Idempotency-Key": "order-1"}
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(
            lambda _: server.post_events("orders", json=ORDERS, headers=key), range(6)
        )
    assert sorted(answer.json()["repeated"] for answer in answers) == [False] + [True] * 5
    reused = server.post_events("orders", json=ORDERS[:1], headers=key)
    assert (reused.status_code, "Idempotency-Key" in reused.json()["error"]) == (422, True)
    assert server.counted("payments")["events"] == 3


def zipped(body, coding="gzip"):
    return {"content": body, "headers": {"Content-Encoding": coding}}


def nested(levels):
    return {"content": b'{"a":' * levels + b"1" + b"}" * levels}


TOO_MUCH = b" " * limits.BODY_BYTES + GOOD
WRONG = {
    "empty": ({"content": b" \n"}, 400, "empty"),
    "a broken line": ({"content": GOOD + b'\n{"paid": tru}\n' + GOOD}, 400, "line 2"),
    "cut short": ({"content": b"[" + GOOD}, 400, "truncated"),
    "NaN": ({"content": b'{"paid": true, "amount": NaN}'}, 400, "amount"),
    "a lone surrogate": ({"content": rb'{"provider": "\ud800", "paid": 1}'}, 400, "provider"),
    "a raw NUL": ({"content": b'{"provider": "\0"}'}, 400, "provider"),
    "Latin-1": ({"content": b'{"provider": "caf\xe9"}'}, 400, "UTF-8"),
    "CSV": ({"content": b"provider,paid\nacme,1"}, 400, "not JSON"),
    "no object": ({"content": b"[" + GOOD + b", 7]"}, 422, "[1]: expected a JSON object"),
    "deep": (nested(limits.NESTING + 1), 413, "nested"),
    "very deep": (nested(500_000), 413, "nested"),
    "a long event": ({"json": [{}, {"a": "x" * limits.RECORD_BYTES}]}, 413, "[1]"),
    "a long list": ({"json": [{}] * (limits.POSTED_EVENTS + 1)}, 413, "limit"),
    "a long batch": ({"json": {"batch": [{}] * (limits.POSTED_EVENTS + 1)}}, 413, "limit"),
    "large": ({"content": TOO_MUCH}, 413, "MiB"),
    "large, in chunks": ({"content": [TOO_MUCH]}, 413, "MiB"),
    "large, in gzip": (zipped(gzip.compress(TOO_MUCH, 1)), 413, "unzipped"),
    "large, deflated": (zipped(zlib.compress(TOO_MUCH, 1), "deflate"), 413, "unzipped"),
    "not gzip": (zipped(GOOD), 400, "Content-Encoding"),
    "half of a gzip": (zipped(gzip.compress(LINES)[:-4]), 400, "Content-Encoding"),
    "half deflated": (zipped(zlib.compress(LINES)[:-4], "deflate"), 400, "Content-Encoding"),
    "brotli": (zipped(GOOD, "br"), 415, "gzip"),
    "a long key": ({"content": GOOD, "headers": {"Idempotency-Key": "k" * 256}}, 422, "Key"),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_body_is_refused_whole_and_says_where(populated, case):
    (request, status, words), before = WRONG[case], populated.stored()
    refused = populated.post_events("orders", **request)
    assert refused.status_code == status
    assert words in refused.json()["error"]
    assert populated.stored() == before


def test_a_body_announced_as_too_large_is_refused_before_it_is_sent(populated):
    with socket.create_connection((populated.base_url.host, populated.base_url.port), 30) as client:
        head = "POST /v1/sources/orders/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: "
        client.sendall(f"{head}{10**10}\r\n\r\n".encode())
        assert client.recv(12) == b"HTTP/1.1 413"


def test_an_unknown_source_suggests_the_nearest(populated):
    refused = populated.post_events("order", content=GOOD)
    assert refused.status_code == 404
    assert 'Did you mean "orders"?' in refused.json()["error"]
    assert populated.post_events("routing%2Flearn", content=GOOD).status_code == 404


def test_posts_wait_while_the_inbox_is_far_behind_and_predictions_go_on(server, monkeypatch):
    monkeypatch.setattr(limits, "INBOX_BACKLOG", 5)
    server.post_events("orders", json=ORDERS)
    server.counted("payments")
    with server.worker.committer._one_batch:
        answers = [server.post_events("orders", json=ORDERS * 2) for _ in range(4)]
        assert server.predict({"features": {}}).status_code == 200
    assert (answers[-1].status_code, answers[-1].headers["Retry-After"]) == (429, "1")
    eventually(lambda: server.post_events("orders", json=ORDERS).is_success)
    taken = sum(answer.is_success for answer in answers)
    assert server.counted("payments")["events"] == 6 + 6 * taken


def test_a_context_that_would_be_copied_into_gigabytes_is_refused(server):
    answer = server.post_events(
        "orders", json={"batch": [{}] * 9_000, "context": {"a": "x" * 2**20}}
    )
    assert answer.status_code == 413 and "context" in answer.json()["error"]
    assert server.stored() == 0
