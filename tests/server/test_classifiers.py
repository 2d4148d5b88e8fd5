import polars as pl
import pytest

from tests.services import eventually

WEIGHTED = """
sources.tickets.url = "http"
classifiers.routing = { label = "team", text = "subject", key = "ticket", weighted = true }
"""


def teach(server, examples):
    labels = [{"features": {"subject": text}, "label": team} for text, team in examples]
    server.learn(labels).raise_for_status()
    report = server.counted("routing")
    server.reporter.refresh()
    return report


def test_unlearn_shows_in_the_next_prediction(serve):
    teach(server := serve(WEIGHTED), [("refund", "billing"), *[("refund", "spam")] * 3])
    unlearn, question = "/v1/models/routing/unlearn", {"features": {"subject": "refund"}}
    for wrong in ({}, {"label": []}, {"labels": "spam"}, [{"label": "spam"}], {"since": "soon"}):
        assert server.post(unlearn, json=wrong).status_code in (400, 422)
    assert server.predict(question).json()["decision"] == "spam"
    assert server.post(unlearn, json={"label": "spam"}).json() == {"unlearned": 3}
    assert server.predict(question).json()["probabilities"] == {"billing": 1}


def test_many_predictions_of_many_classes_need_top(serve):
    teach(server := serve(WEIGHTED), [(f"w{n}", f"class {n}") for n in range(1_000)])
    question = {"features": {"subject": "w7"}}
    refused = server.predict([question] * 10_000)
    assert (refused.status_code, "`top`" in refused.text) == (413, True)
    answers = server.predict([question] * 1_001, params={"top": 2}).json()
    assert answers[-1] == server.predict(question | {"top": 2, "id": 1}).json()
    assert (len(answers[0]["map"]), next(iter(answers[0]["probabilities"]))) == (2, "class 7")
    assert server.predict(question, params={"top": 0}).status_code in (400, 422)


def test_the_metrics_have_each_estimator_and_the_share_of_naive_bayes(serve):
    teach(server := serve(WEIGHTED), [("refund", "billing"), ("crash", "bugs")])
    server.predict({"features": {"subject": "crash"}, "id": 1})
    server.learn({"id": 1, "label": "bugs"})
    eventually(lambda: 'estimator="live"' in server.get("/metrics").text)
    metrics = server.get("/metrics").text
    assert all(f'estimator="{name}"' in metrics for name in ("mle", "map", "served"))
    assert 'stream_bayes_classifier_naive_bayes_share{model="routing"} 1' in metrics


def test_live_accuracy_is_what_callers_got(serve, public_data):
    rows = pl.read_csv(public_data / "banking77.csv.gz").select("text", "category").rows()
    teach(server := serve(WEIGHTED), rows[:3_000])
    asked = list(enumerate(rows[3_000:10_000]))
    questions = [{"id": n, "features": {"subject": text}} for n, (text, _) in asked]
    answers = server.predict(questions, params={"top": 1}).json()
    server.learn([{"id": n, "label": team} for n, (_, team) in asked]).raise_for_status()
    right = sum(one["decision"] == team for one, (_, (_, team)) in zip(answers, asked, strict=True))
    scores = server.counted("routing")["scores"]
    assert scores["live"]["accuracy"] == pytest.approx(right / 7_000)
    assert scores["live"]["accuracy"] < scores["served"]["recent_accuracy"] - 0.04
