import pytest

from stream_bayes.errors import ConfigError
from stream_bayes.server.access import AccessPolicy

OPEN = ["/", "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"]
ORDER = {"provider": "acme", "paid": True}


def test_with_a_token_only_probes_and_the_page_are_open(serve, monkeypatch):
    monkeypatch.setenv("STREAM_BAYES_TOKEN", "open-sesame\n")
    server, right = serve(), {"Authorization": "bearer open-sesame", "Host": "bayes.example"}
    assert [server.get(path).status_code for path in OPEN] == [200] * len(OPEN)
    paths = server.get("/openapi.json", headers=right).json()["paths"]
    for path in {*paths, "/openapi.json", "/healthz/x"} - set(OPEN):
        for method in ("GET", "POST"):
            refused = server.request(method, path.format(name="routing", version=1))
            assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
    for wrong in (b"Bearer open", b"Bearer open-sesame2", b"Basic open-sesame", b"Bearer \xe9"):
        refused = server.post_events("orders", json=ORDER, headers={"Authorization": wrong})
        assert refused.status_code == 401
        assert "sesame" not in refused.text
    assert server.stored() == 0
    assert server.post_events("orders", json=ORDER, headers=right).status_code == 200


def test_only_the_tokens_holder_learns_why_it_is_not_ready(serve, monkeypatch):
    monkeypatch.setenv("STREAM_BAYES_TOKEN", "open-sesame")
    server = serve(counting=False)
    assert 'the source "orders" is not ready;' in server.get("/readyz").json()["error"]
    told = server.get("/readyz", headers={"Authorization": "Bearer open-sesame"})
    assert 'the source "orders" is not ready: starting' in told.json()["error"]


@pytest.mark.parametrize("waiver", [None, "0", ""])
def test_another_address_needs_a_token_or_the_opt_out(serve, monkeypatch, waiver):
    if waiver is not None:
        monkeypatch.setenv("STREAM_BAYES_NO_AUTH", waiver)
    with pytest.raises(ConfigError, match=r"STREAM_BAYES_TOKEN.*STREAM_BAYES_NO_AUTH=1"):
        serve(listen="0.0.0.0:0")


@pytest.mark.parametrize("token", ["", "  ", "\n"])
@pytest.mark.parametrize("waiver", ["0", "1"])
def test_an_empty_token_is_refused(serve, monkeypatch, token, waiver):
    monkeypatch.setenv("STREAM_BAYES_TOKEN", token)
    monkeypatch.setenv("STREAM_BAYES_NO_AUTH", waiver)
    with pytest.raises(ConfigError, match="STREAM_BAYES_TOKEN is set but empty"):
        serve()


@pytest.mark.parametrize("variable", ["STREAM_BAYES_TOKEN", "STREAM_BAYES_NO_AUTH"])
def test_either_variable_allows_another_address(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    access = AccessPolicy.from_environment("0.0.0.0:8420", "0.0.0.0", loopback=False)
    assert access.refusal({"host": "bayes:8420", "authorization": "Bearer 1"}) is None
    assert access.refusal({"host": "bayes:8420", "origin": "https://other.example"})


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document", "Origin": "http://localhost"},
        {
            "Host": "other.example",
            "Origin": "http://other.example",
            "Sec-Fetch-Site": "same-origin",
        },
        {"Host": "localhost.other.example:8420"},
    ],
)
def test_without_a_token_another_sites_page_can_neither_post_nor_read(populated, headers):
    before = populated.stored()
    for refused in (
        populated.post_events("orders", json=ORDER, headers=headers),
        populated.get("/v1/report", headers=headers),
    ):
        assert refused.status_code == 403
        assert "access-control-allow-origin" not in refused.headers
    assert populated.stored() == before


def test_its_own_page_a_link_and_a_plain_client_get_through(populated):
    for headers in (
        {"Origin": populated.url},
        {"Origin": populated.url, "Sec-Fetch-Site": "same-origin"},
        {"Content-Type": "application/x-www-form-urlencoded", "Host": "localhost:8420"},
    ):
        assert populated.predict({"features": {}}, headers=headers).status_code == 200
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert populated.get("/v1/report", headers=link).status_code == 200
