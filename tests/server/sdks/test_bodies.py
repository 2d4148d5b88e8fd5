import base64
import gzip
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
import zstandard

from stream_bayes import limits
from stream_bayes.server import events
from stream_bayes.server.events import SdkBody

pytestmark = pytest.mark.slow


def order(id_, **more):
    return {"event": "Order Completed", "messageId": id_, "properties": {"paid": True}, **more}


def test_an_id_counts_once_however_batches_are_cut_and_whoever_stores_them(site, store_url):
    servers = [site(store=store_url, counting=False) for _ in range(1 + ("://" in store_url))]

    def post(start):
        server = servers[start % len(servers)]
        batch = [order(f"m{number}") for number in [*range(start, start + 10), start]]
        server.post(f"{server.host}/v1/batch", json={"batch": batch}, auth=(server.key, ""))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(post, range(20)))
    ids = [event["messageId"] for event in servers[0].events()]
    assert sorted(ids) == sorted(f"m{number}" for number in range(29))


def test_without_an_id_only_the_same_batch_with_the_same_times_is_a_repeat(site):
    server, timed = site(), order(None, timestamp="2026-03-01T10:00:00Z")
    for batch in ([timed, timed], [timed, timed], [order(None)], [order(None)]):
        server.post(f"{server.host}/batch/", json={"batch": batch, "api_key": server.key})
    assert server.orders() == ([(4, 4)], 0)


def test_one_odd_event_does_not_cost_its_batch(site):
    server = site()
    huge = order("c", note="x" * limits.RECORD_BYTES)
    batch = [order("a", note="\ud83d", total=float("nan")), 7, huge, order("b", total=10**30)]
    body = json.dumps({"batch": batch, "writeKey": server.key})
    assert server.post(f"{server.host}/v1/batch", content=body).status_code == 200
    assert server.orders() == ([(2, 2)], 2)


def test_every_packing_gives_the_same_events():
    plain = json.dumps([order("é?>>>~~~")], ensure_ascii=False).encode()
    packed = base64.b64encode(plain)
    forms = [f"data={quote(text)}&ip=1".encode() for text in (plain, packed)]
    for body in (plain, gzip.compress(plain), packed, *forms):
        assert SdkBody.parse(body).events == [order("é?>>>~~~")]
    long = [order("é" * 50_000)]
    assert SdkBody.parse(f"data={quote(json.dumps(long))}".encode()).events == long


def test_an_event_gets_the_time_and_the_context_that_it_was_sent_with():
    batch = [{"offset": 1_500}, {"originalTimestamp": "then", "context": {"b": 3}}, {}]
    body = SdkBody.parse(json.dumps({"batch": batch, "context": {"a": 1, "b": 2}}).encode())
    events = [json.loads(record) for record in body.records(now=60_000_000)[0]]
    times = ["1970-01-01T00:00:58.500000Z", "then", "1970-01-01T00:01:00Z"]
    assert [event["timestamp"] for event in events] == times
    assert events[1]["context"] == {"a": 1, "b": 3}


def test_a_bad_body_is_refused_with_its_cause(site):
    server, too_long = site(), b" " * (limits.BODY_BYTES + 1)
    crowded = {"batch": [{}] * 1_000, "context": {"a": "x" * 20_000}}
    whole = zstandard.compress(json.dumps([order(n) for n in range(9_000)]).encode())
    for body, coding, status, cause in [
        (b"", "", 400, "not JSON"),
        (b"abc", "", 400, "not JSON"),
        (b'"text"', "", 400, "not an event"),
        (b"\x1f\x8bbroken", "", 400, "not gzip"),
        (whole[:-9], "zstd", 400, "cut short"),
        (b"[" * 100_000, "", 413, "nest"),
        (gzip.compress(too_long), "", 413, "16 MiB"),
        (zstandard.compress(too_long), "zstd", 413, "16 MiB"),
        (b"[%b[]]" % (b"[]," * limits.SDK_BRACKETS), "", 413, "brackets"),
        (zlib.compress(b"[{}]")[:-2], "deflate", 400, "cut short"),
        (whole + whole, "zstd", 400, "past its end"),
        (json.dumps(crowded), "", 413, "context"),
    ]:
        headers = {"Content-Encoding": coding, "Authorization": f"Bearer {server.key}"}
        answer = server.post(f"{server.host}/e/", content=body, headers=headers)
        assert (answer.status_code, cause in answer.json()["message"]) == (status, True), cause
    assert server.stored() == 0


def test_large_bodies_past_the_memory_for_them_wait_and_small_ones_pass(site, monkeypatch):
    server = site()

    def post(size):
        body = {"batch": [order(size, note="x" * size)], "api_key": server.key}
        return server.post(f"{server.host}/batch/", json=body).status_code

    monkeypatch.setattr(events, "_BYTES_IN_HAND", 150_000)
    assert [post(200_000), post(100_000), post(100_000)] == [503, 200, 200]
    monkeypatch.setattr(events, "_BYTES_IN_HAND", 0)
    assert post(10) == 200


def test_segments_settings_lead_back_to_the_source(site):
    server, proxied = site(), {"Host": "bayes.example", "X-Forwarded-Proto": "https"}
    settings = server.get(f"{server.host}/v1/projects/{server.key}/settings", headers=proxied)
    assert settings.json()["integrations"]["Segment.io"] == {
        "apiKey": server.key,
        "apiHost": "bayes.example/v1/sources/web/v1",
        "protocol": "https",
    }
