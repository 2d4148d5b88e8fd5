import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families


def test_the_report_and_the_metrics_are_the_reporters(populated):
    report = populated.get("/v1/report").json()
    assert report == populated.reporter.report().to_dict()
    estimates = {
        sample.labels["group"]: sample.value
        for family in text_string_to_metric_families(populated.get("/metrics").text)
        for sample in family.samples
        if sample.name == "stream_bayes_rate_estimate" and sample.labels["estimator"] == "map"
    }
    # All 10 succeed, so the prior is about 11/12. It is worth 10/13 of 12 trials.
    trials = {"a": 1, "b": 3, "c": 2, "d": 4}
    expected = {name: (n + 110 / 13) / (n + 120 / 13) for name, n in trials.items()}
    assert estimates == pytest.approx(expected)


def test_another_prior_is_tried_and_not_kept(populated):
    def first_map(query):
        return populated.get(f"/v1/report{query}").json()["models"]["payments"]["rows"][0]["map"]

    assert first_map("?prior=5%25:100") == first_map("?prior=5%:100") == pytest.approx(6 / 101)
    assert first_map("") == pytest.approx(123 / 133)


@pytest.mark.parametrize("query", ["prior=often", "prior=%00", "prior=nan:1", "rows=-1", "rows=x"])
def test_a_wrong_query_is_named(populated, query):
    refused = populated.get(f"/v1/report?{query}")
    assert refused.status_code == 422
    assert refused.json()["error"].startswith(query.partition("=")[0])


@pytest.mark.parametrize(
    ("route", "hint"),
    [
        ("GET /v1/report?modle=x", '"modle". Did you mean "model"?'),
        ("GET /v1/report?rows=1&Prior", 'Did you mean "prior"?'),
        ("GET /v1/report?model=shop&model=payments", "model: give it only once"),
        ("GET /metrics?model=shop", "takes none"),
        ("GET /readyz?verbose", "takes none"),
        ("GET /openapi.json?v=3", "takes none"),
        ("GET /v2/models/routing/versions/1/ready?name=x", "takes none"),
        ("POST /v1/models/payments/history?prior=flat", "takes none"),
        ("POST /v1/sources/orders/events?key=1", "takes none"),
    ],
)
def test_an_unknown_query_parameter_is_refused_on_any_route(populated, route, hint):
    before, refused = populated.stored(), populated.request(*route.split(), json={"paid": 1})
    assert (refused.status_code, populated.stored()) == (400, before)
    assert hint in refused.json()["error"]


@pytest.mark.parametrize("path", ["/", "/assets/main.js"])
def test_the_page_takes_any_query(populated, path):
    assert populated.get(f"{path}?utm_source=chat").status_code == 200


def test_one_model_can_be_asked_for(populated):
    whole = populated.get("/v1/report").json()["models"]
    assert populated.get("/v1/report?model=shop").json()["models"] == {"shop": whole["shop"]}
    refused = populated.get("/v1/report?model=shpo")
    assert refused.status_code == 404
    assert 'Did you mean "shop"?' in refused.json()["error"]


def test_rows_keeps_the_groups_with_most_trials_and_whole_experiments(populated):
    payments = populated.get("/v1/report?rows=2").json()["models"]["payments"]
    assert [row["group"]["provider"] for row in payments["rows"]] == ["b", "d"]
    assert "Of 4 rows, these are the 2 with most trials." in payments["warnings"]
    rows = populated.get("/v1/report?rows=1").json()["models"]["shop"]["rows"]
    assert [(row["group"]["experiment"], row["trials"]) for row in rows] == [("large", 5)] * 2
    assert len(populated.get("/v1/report").json()["models"]["payments"]["rows"]) == 4


def test_one_group_or_experiment_or_every_decision_can_be_asked_for(populated):
    def figures(model, **query):
        return populated.get("/v1/report", params={"model": model, **query}).json()["models"][model]

    assert [row["trials"] for row in figures("payments", group='{"provider": "d"}')["rows"]] == [4]
    assert figures("payments", group='{"provider": null}')["rows"] == []
    one, summary = figures("shop", experiment="large"), figures("shop", rows=0)
    assert {row["group"]["experiment"] for row in one["rows"]} == {"large"}
    assert (len(one["experiments"]), len(summary["experiments"])) == (1, 2)
    assert summary["rows"] == summary["overall"] == []
    whole = figures("shop")
    assert summary["experiments"] == whole["experiments"]
    assert summary["rows_left_out"] == len(whole["rows"])
    for prior in ("", "pooled"):
        rows = figures("shop", prior=prior)["rows"]
        own = [row for row in rows if row["group"]["experiment"] == "large"]
        assert figures("shop", experiment="large", prior=prior)["rows"] == own


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("experiment=large", "model: name the one"),
        ("model=shop&experiment=larg", 'Did you mean "large"?'),
        ('model=payments&group={"provder":"d"}', 'Did you mean "provider"?'),
        ("model=payments&group=[1]", "group: "),
    ],
)
def test_a_wrong_group_or_experiment_is_named(populated, query, words):
    refused = populated.get(f"/v1/report?{query}")
    assert refused.status_code == 422
    assert words in refused.json()["error"]


def test_history_ends_at_the_reports_figures(populated):
    asked = {"groups": [{"provider": "d"}], "prior": "flat"}
    (curve,) = populated.post("/v1/models/payments/history", json=asked).json()
    assert (curve["columns"]["trials"][-1], curve["columns"]["map"][-1]) == (4, 1)


@pytest.mark.parametrize("model", ["payments", "shop", "routing"])
@pytest.mark.parametrize("text", [None, "", "\0", "a\tb", "x" * 5_000], ids=lambda t: repr(t)[:9])
def test_history_of_a_group_that_does_not_exist_is_no_failure(populated, model, text):
    groups = [{}, dict.fromkeys(["provider", "experiment", "goal", "variant"], text)]
    assert populated.post(f"/v1/models/{model}/history", json={"groups": groups}).status_code == 200


def test_slow_scrapes_hold_up_neither_predictions_nor_posts(server, monkeypatch):
    began, may_end, report = threading.Event(), threading.Event(), server.reporter.report

    def slow_report(*asked):
        began.set()
        may_end.wait()
        return report(*asked)

    monkeypatch.setattr(server.reporter, "report", slow_report)
    with ThreadPoolExecutor(50) as pool:
        scrapes = pool.map(server.get, ["/metrics", "/v1/report"] * 25)
        try:
            assert began.wait(30)
            assert server.predict([{"features": {}, "id": 1}] * 2).status_code == 200
            assert server.get("/readyz").status_code == 200
        finally:
            may_end.set()
    assert {scrape.status_code for scrape in scrapes} == {200}


def test_the_page_and_its_files_are_served(populated):
    assert populated.get("/").headers["Content-Type"] == "text/html; charset=utf-8"
    script = populated.get("/assets/chart.js")
    assert script.num_bytes_downloaded < len(script.content) / 2
    known = {"If-None-Match": script.headers["ETag"]}
    assert populated.get("/assets/chart.js", headers=known).status_code == 304


@pytest.mark.parametrize("path", ["/docs", "/redoc", "/assets/%00", "/assets/..%2Fsaved.py"])
def test_there_is_no_other_page(populated, path):
    refused = populated.get(path)
    assert (refused.status_code, list(refused.json())) == (404, ["error"])
