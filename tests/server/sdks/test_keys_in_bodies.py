"""A body whose key is inside is searched for it before it is parsed."""

import base64
import gzip
import json
import tracemalloc
import zlib
from urllib.parse import quote

import pytest
import zstandard

from stream_bayes import limits
from stream_bayes.server.bodies import PIECE_BYTES
from stream_bayes.server.events import SdkBody, possible_keys

pytestmark = pytest.mark.slow

ZIPPED = [
    (gzip.compress, ""),
    (gzip.compress, "gzip"),
    (zlib.compress, "deflate"),
    (zstandard.compress, "zstd"),
]
PACKINGS = [
    *ZIPPED,
    (bytes, ""),
    (base64.b64encode, ""),
    (lambda text: f"data={quote(text)}&ip=1".encode(), ""),
    (lambda text: f"data={quote(base64.b64encode(text))}".encode(), ""),
]


def filled(part):
    return b"[%b0]" % (part * ((limits.BODY_BYTES - 100) // len(part)))


def post(server, body, coding="", **headers):
    headers["Content-Encoding"] = coding
    return server.post(f"{server.host}/batch/", content=body, headers=headers)


def order(**properties):
    return {"event": "Order Completed", "properties": {"paid": True, **properties}}


@pytest.mark.parametrize(("pack", "coding"), ZIPPED)
def test_a_body_without_the_key_is_refused_unparsed_and_in_little_memory(
    site, monkeypatch, pack, coding
):
    server, lists = site(counting=False), filled(b"[[[[[[[[]]]]]]]],")
    bodies = {"missing": pack(lists), "wrong": pack(b'{"api_key":"guess","batch":%b}' % lists)}
    monkeypatch.delattr(SdkBody, "parse")
    post(server, b"{}")  # The first request builds the routes.
    tracemalloc.start()
    try:
        for cause, body in bodies.items():
            answer = post(server, body, coding)
            assert (answer.status_code, cause in answer.json()["error"]) == (401, True)
        assert tracemalloc.get_traced_memory()[1] < limits.BODY_BYTES // 4
    finally:
        tracemalloc.stop()


def test_so_is_one_whose_key_is_not_for_its_page(site, monkeypatch):
    server = site(counting=False)
    monkeypatch.delattr(SdkBody, "parse")
    for key, origin in [(server.key, "other"), (server.token, "shop")]:
        body = json.dumps({"api_key": key, "batch": [order(token="ETH")]})
        assert post(server, body, Origin=f"https://{origin}.example").status_code == 403


def test_the_key_is_found_wherever_an_sdk_puts_it_and_however_it_is_packed(site):
    server = site()
    others = [order(token=f"coin {n}", note="é" * 100) for n in range(200)]
    bodies = [
        {"writeKey": server.key, "batch": others},
        {"batch": others, "api_key": server.key, "sent_at": "2026-03-01T10:00:00Z"},
        [order(before="x" * 100_000, token=server.key, after="x" * 100_000), *others[1:]],
    ]
    for pack, coding in PACKINGS:
        for body in bodies:
            assert post(server, pack(json.dumps(body).encode()), coding).status_code == 200
    assert server.orders() == ([(200 * len(bodies) * len(PACKINGS),) * 2], 0)


def test_a_key_is_found_across_two_pieces_and_however_it_is_spelt():
    for padding in range(PIECE_BYTES - 40, PIECE_BYTES):
        body = b'{%b"api_key" :\n "a\\/\\"b"}' % (b" " * padding)
        assert list(possible_keys(gzip.compress(body), None)) == ['a/"b']


def test_a_request_tries_only_a_few_keys_and_one_in_another_place_is_not_its_own(site):
    guesses = json.dumps([{"token": str(n)} for n in range(50_000)]).encode()
    assert len(list(possible_keys(guesses, None))) <= 64
    server = site(counting=False)
    assert post(server, json.dumps([order(), order(token=server.key)])).status_code == 401
    assert server.stored() == 0
