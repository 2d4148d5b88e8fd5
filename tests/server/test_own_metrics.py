from importlib.metadata import version

from prometheus_client.parser import text_string_to_metric_families


def scraped(server, name, **options):
    return {
        tuple(value for _, value in sorted(sample.labels.items())): sample.value
        for family in text_string_to_metric_families(server.get("/metrics", **options).text)
        for sample in family.samples
        if sample.name == name
    }


def test_requests_are_counted_by_route_and_never_by_what_a_caller_typed(server):
    server.post_events("orders", json={"paid": 1})
    server.post_events("visits", json={})
    server.post_events("ordrs", json={})
    server.get("/v2/models/routing/ready")
    server.get("/v2/models/routing/versions/1/ready")
    server.get("/no/such/page")
    server.request("BREW", "/healthz")
    server.get("/v1/report", headers={"Host": "example.com"})
    assert scraped(server, "stream_bayes_http_requests_total") == {
        ("POST", "/v1/sources/{name}/events", "200"): 2,
        ("POST", "/v1/sources/{name}/events", "404"): 1,
        ("GET", "/v2/models/{name}/ready", "200"): 2,
        ("GET", "other", "404"): 1,
        ("other", "/healthz", "405"): 1,
        ("GET", "other", "403"): 1,
    }
    timed = scraped(server, "stream_bayes_http_request_duration_seconds_count")
    assert (timed["/v1/sources/{name}/events",], timed["/metrics",]) == (3, 1)


def test_the_build_and_the_process_are_described(populated):
    assert scraped(populated, "stream_bayes_build_info") == {(version("stream-bayes"),): 1}
    assert scraped(populated, "process_cpu_seconds_total")[()] > 0
    assert scraped(populated, "process_resident_memory_bytes")[()] > 10**7
