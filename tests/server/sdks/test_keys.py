import logging

import pytest

from stream_bayes.errors import ConfigError

pytestmark = pytest.mark.slow

BATCH = {"batch": [{"event": "Order Completed", "properties": {"paid": True}}]}
RATE = '[rates.orders]\nsuccess = "paid"\n[sources.web]\n'


def test_a_write_key_posts_to_its_source_and_does_nothing_else(site):
    server = site()
    own, token = ({"Authorization": f"Bearer {key}"} for key in (server.key, server.token))
    for path, operations in server.get("/openapi.json", headers=token).json()["paths"].items():
        for method, operation in operations.items():
            for name in ("orders", "routing", "tickets", "other", "nowhere"):
                if "security" in operation:
                    url = path.format(name=name, version=1)
                    assert server.request(method, url, headers=own, json=BATCH).status_code == 401
    for name in ("tickets", "other", "routing%2Flearn", "nowhere", "web%2F..%2Ftickets"):
        for route in ("v1/batch", "batch/", "events"):
            refused = server.post(f"/v1/sources/{name}/{route}", headers=own, json=BATCH)
            assert refused.status_code == 401
    for route in ("v1/batch", "events"):
        assert server.post(f"{server.host}/{route}", json=BATCH).status_code == 401
    assert server.stored() == 0
    for route in ("v1/batch", "events"):
        assert server.post(f"{server.host}/{route}", headers=own, json=BATCH).status_code == 200


def test_the_key_is_in_no_event_reject_or_log(site, caplog):
    caplog.set_level(logging.DEBUG, "stream_bayes")
    server = site()
    properties = {"token": server.key, "paid": "perhaps", "link": f"/project/{server.key}/p"}
    bad = {"event": "Order Completed", "writeKey": server.key, "properties": properties}
    server.post(f"{server.host}/e/", json=bad).raise_for_status()
    own = {"Authorization": f"Bearer {server.key}"}
    server.post_events("web", json=bad, headers=own).raise_for_status()
    server.get(f"{server.host}/array/{server.key}/config").raise_for_status()
    assert server.orders()[1] == 2
    metrics = server.get("/metrics", headers={"Authorization": f"Bearer {server.token}"}).text
    logged = "\n".join(r.getMessage() for r in caplog.records if r.name.startswith("stream_bayes"))
    for text in (logged, metrics):
        assert "/array/{key}/config" in text and server.key not in text
    assert server.key not in repr(server.reporter.config)


def test_cors_is_for_listed_origins_on_that_sources_routes(site):
    server = site()

    def allowed(url, origin, method="POST"):
        asked = {"Access-Control-Request-Method": method, "Origin": origin}
        answer = server.options(url, headers=asked | {"Access-Control-Request-Headers": "x-a"})
        return answer.is_success and answer.headers["Access-Control-Allow-Origin"] == origin

    def post(origin, key):
        return server.post(batch, json=BATCH, auth=(key, ""), headers={"Origin": origin})

    batch, shop = f"{server.host}/v1/batch", "https://shop.example"
    for origin in (shop, "https://eu.shops.example"):
        assert allowed(batch, origin) and allowed(f"{server.host}/events", origin)
        assert post(origin, server.key).status_code == 200
    for origin in ("http://shop.example", f"{shop}.org", f"{shop}:1", "https://shops.example"):
        assert not allowed(batch, origin)
        assert post(origin, server.key).status_code == 403
    for url in ("/v1/sources/other/v1/batch", "/v1/models/routing/learn", f"{server.host}/x"):
        assert not allowed(url, shop)
    assert not allowed("/v1/report", shop, "GET")
    wrong = post(shop, "wrong")  # The page can read an error, and so knows not to retry.
    assert (wrong.status_code, wrong.headers["Access-Control-Allow-Origin"]) == (401, shop)
    assert "so not the token" in post(shop, server.token).json()["error"]
    assert server.stored() == 2


def test_without_a_token_any_key_will_do_but_no_other_sites_page(server):
    url, body = "/v1/sources/orders/v1/batch", {"batch": [{"writeKey": "any"}], "writeKey": "any"}
    assert server.post(url, json=body, headers={"Origin": "https://a.example"}).status_code == 403
    assert server.post(url, json=body).status_code == 200
    ((_, record),) = server.worker.inbox.read("orders", 0, 9)
    assert b"any" not in record
    assert 'Did you mean "orders"' in server.post(url.replace("rs", "r"), json=body).json()["error"]


@pytest.mark.parametrize(
    ("toml", "token", "message"),
    [
        ('url = "http"\nwrite_key = "k"', None, "whoever can post can also read"),
        ('url = "http"\nwrite_key = "k"', "k", "allows everything"),
        ('url = "http"\nwrite_key = ""', "t", "write_key: .* letters"),
        ('url = "a.csv"\nwrite_key = "k"', "t", "write_key: only a source"),
        ('url = "http"\norigins = "*"', "t", "set `write_key` too"),
        ('url = "http"\nwrite_key = "k"\norigins = "shop.example"', "t", "is not an origin"),
        ('url = "http"\nwrite_key = "k"\norigins = "https://a.example/b"', "t", "no path"),
        (
            'url = "http"\nwrite_key = "k"\n[classifiers.spam]\nlabel = "kind"\ntext = "body"',
            "t",
            r"classifiers\.spam\.source: .* could teach",
        ),
    ],
)
def test_a_config_in_which_a_key_would_not_protect_is_refused(
    serve, monkeypatch, toml, token, message
):
    if token:
        monkeypatch.setenv("STREAM_BAYES_TOKEN", token)
    with pytest.raises(ConfigError, match=message):
        serve(RATE + toml)


@pytest.mark.parametrize("written", ["https://Shop.example/", "https://shop.example:443", "*"])
def test_an_origin_may_be_written_as_an_address_bar_shows_it(site, written):
    server, headers = site([written]), {"Origin": "https://shop.example"}
    answer = server.post(f"{server.host}/batch", json=BATCH, auth=(server.key, ""), headers=headers)
    assert answer.status_code == 200
    assert answer.headers["Access-Control-Allow-Origin"] == "https://shop.example"


def test_a_classifier_added_later_skips_what_came_under_a_removed_key(serve, monkeypatch):
    monkeypatch.setenv("STREAM_BAYES_TOKEN", "token")
    before = serve(RATE + 'url = "http"\nwrite_key = "key"', counting=False)
    for key in ("key", "token"):
        for route in ("events", "v1/batch"):
            event, headers = {"kind": key, "body": "hi"}, {"Authorization": f"Bearer {key}"}
            before.post(f"/v1/sources/web/{route}", json=event, headers=headers).raise_for_status()
    after = serve(RATE + 'url = "http"\n[classifiers.spam]\nlabel = "kind"\ntext = "body"')
    after.headers["Authorization"] = "Bearer token"
    spam = after.counted("spam")
    assert (spam["events"], spam["skipped"]) == (2, 2)
    assert [list(row["group"].values()) for row in spam["rows"]] == [["token"]]
