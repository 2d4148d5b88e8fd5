import pytest

from stream_bayes import limits
from tests.services import eventually

REFUND, THEFT = {"subject": "refund please"}, {"subject": "stolen card"}
TIMED = """
sources.tickets = { url = "http", time = "at" }
classifiers.routing = { label = "team", text = "subject", key = "ticket", where = "kind=ticket" }
"""


def classes(report):
    return {row["group"]["class"]: row["successes"] for row in report["rows"]}


def test_it_predicts_from_nothing_and_then_from_what_it_is_taught(server):
    nothing = {"decision": None, "probabilities": {}, "map": {}, "mle": None, "reasons": []}
    assert server.predict({"features": REFUND}).json() == nothing | {
        "abstained": False,
        "costs": {},
    }
    for features, team in ((REFUND, "billing"), (THEFT, "safety")):
        assert server.learn({"features": features, "label": team}).json()["stored"] == 1
        ask = {"features": features}
        eventually(lambda ask=ask, team=team: server.predict(ask).json()["decision"] == team)


def test_a_list_gets_the_list_of_its_single_answers(populated):
    questions = [{"features": one} for one in (REFUND, THEFT, {}, {"amount": "90"})]
    singly = [populated.predict(question).json() for question in questions]
    assert [singly[at]["decision"] for at in (0, 1, 3)] == ["billing", "safety", "safety"]
    assert populated.predict({"features": {"new": 1}}).status_code == 422
    assert singly[2]["map"] == {"billing": 0.5, "safety": 0.5}
    assert populated.predict(questions).json() == singly
    assert populated.predict(questions[:1]).json() == singly[:1]
    assert populated.predict([]).json() == []


def test_labels_learned_singly_and_in_a_list_are_the_same_classes(server):
    examples = [{"features": REFUND, "label": label} for label in (0, 1, 1.0, "1")]
    for body in (examples, *examples):
        server.learn(body).raise_for_status()
    assert classes(server.counted("routing")) == {"0": 2, "1": 6}


@pytest.mark.parametrize("config", [(), (TIMED,)], ids=["untimed", "timed, with where"])
def test_a_late_label_joins_in_either_order_once_and_the_last_one_wins(serve, config):
    server = serve(*config)
    server.predict({"features": REFUND, "id": 1})
    server.learn([{"id": "1", "label": "billing"}, {"id": 2, "label": "safety"}] * 2)
    assert classes(server.counted("routing")) == {"billing": 1}
    server.predict([{"features": THEFT, "id": 2}, {"features": THEFT}])
    assert classes(server.counted("routing")) == {"billing": 1, "safety": 1}
    server.learn([{"id": 1, "label": label} for label in ("a", "z", "safety")])
    report = server.counted("routing")
    assert (classes(report), report["rejected"]) == ({"safety": 2}, 0)


def test_one_key_may_serve_a_prediction_and_its_label_but_not_another_body(server):
    key, example = {"Idempotency-Key": "7"}, {"features": REFUND, "label": "billing"}
    for repeated in (False, True):
        assert "decision" in server.predict({"features": THEFT, "id": 7}, headers=key).json()
        assert server.learn(example, headers=key).json() == {"stored": 1, "repeated": repeated}
    assert server.predict({"features": REFUND, "id": 7}, headers=key).status_code == 422
    assert server.learn(example | {"label": "safety"}, headers=key).status_code == 422
    assert server.stored() == 2


GOOD = b'{"features": {"subject": "hi"}, "label": "billing"}'
MANY_CLASSES = b"\n".join(b'{"id": 1, "label": %d}' % n for n in range(limits.CLASSES - 1))
WRONG = [
    ("predict", b'{"subject": "hi"}', 422, "features"),
    ("predict", b'{"feature": {}}', 422, 'Did you mean "features"?'),
    ("predict", b'{"features": [1]}', 422, "features: expected `object`"),
    ("predict", b'{"features": {"amount": "much"}}', 422, "amount"),
    ("predict", b'{"features": {"amount": NaN}}', 400, "amount"),
    ("predict", b'{"features": {"amount": 1e999}}', 422, "features"),
    ("predict", b'{"features": {"subject": {"a": 1}}}', 422, "subject"),
    ("predict", rb'{"features": {"subject": "\udc00"}}', 400, "subject"),
    ("predict", b'{"features": {"subject": "%b"}}' % (b"x" * 2**21), 422, "subject is over"),
    ("predict", b'{"features": {}, "id": [1]}', 422, "id"),
    ("predict", b'[{"features": {}, "id": 1}, {"features": {}, "id": ""}]', 422, "[1]: id"),
    ("predict", b'{"features": {}}' * (limits.POSTED_PREDICTIONS + 1), 413, "limit"),
    ("learn", b'{"features": {"subject": "hi"}}', 422, "label"),
    ("predict", b'{"features": {"subjet": "a", "amount": 1}}', 422, '"subjet"'),
    ("predict", b'{"features": {"customer": {"pln": "a"}}, "id": 1}', 422, '"customer.pln"'),
    ("learn", b'{"features": {"subjet": "a", "amount": 1}, "label": 1}', 422, '"subjet"'),
    ("learn", b'{"features": {"title": "a"}, "label": 1}', 422, "none of these"),
    ("learn", b'{"label": "billing"}', 422, "features"),
    ("learn", b'{"id": 1, "label": null}', 422, "label"),
    ("learn", rb'{"id": 1, "label": "a\u0000"}', 422, "label"),
    ("learn", b'{"id": 1, "label": "%b"}' % (b"x" * 1001), 422, "label"),
    ("learn", b'{"features": {"subjcet": "hi"}, "label": 1}', 422, 'Did you mean "subject"?'),
    ("learn", b'[%b, {"features": {"amount": "x"}, "label": 1}]' % GOOD, 422, "[1]: amount"),
    ("learn", b"[%b, null]" % GOOD, 422, "[1]"),
    ("learn", MANY_CLASSES, 413, "1,001 classes"),
]


@pytest.mark.parametrize(("route", "body", "status", "words"), WRONG, ids=lambda v: str(v)[:50])
def test_a_wrong_body_names_the_field_and_changes_nothing(populated, route, body, status, words):
    before, refused = (
        populated.stored(),
        populated.post(f"/v1/models/routing/{route}", content=body),
    )
    assert refused.status_code == status
    assert words in refused.json()["error"]
    assert populated.stored() == before


@pytest.mark.parametrize("name", ["payments", "rou", "%00", "%ED%A0%80", "a%2Fb", "x" * 9_000])
def test_what_is_no_classifier_is_not_found(populated, name):
    for route in ("v1/models/{}/predict", "v1/models/{}/learn", "v2/models/{}/infer"):
        refused = populated.post(route.format(name), content=GOOD)
        assert (refused.status_code, list(refused.json())) == (404, ["error"])


def test_an_id_needs_a_key_and_a_name_may_be_any_text(serve):
    server = serve('sources.t.url = "http"\nclassifiers."é ?" = { label = "y", text = "subject" }')
    path = "/v1/models/%C3%A9%20%3F/predict"
    assert server.post(path, json={"features": REFUND}).status_code == 200
    assert 'key = "FIELD"' in server.post(path, json={"features": {}, "id": 1}).json()["error"]


def test_posted_features_are_read_with_the_decimal_mark_of_the_source(serve):
    server = serve(
        'sources.t = { url = "http", decimal = "," }\n'
        'classifiers.routing = { label = "y", number = "x", category = "c" }'
    )
    server.post_events("t", json=[{"x": "1.250", "c": "1,5", "y": "A"}, {"x": "1,250", "y": "B"}])
    server.learn({"features": {"x": "1.250", "c": "1,5"}, "label": "A"}).raise_for_status()
    server.learn({"features": {"x": "1,250", "c": "2"}, "label": "B"}).raise_for_status()
    eventually(lambda: server.counted("routing")["events"] == 4)
    assert [one["values"] for one in server.counted("routing")["features"]] == [2, 2]
    for field, value in (("x", "1.250"), ("c", "1,5")):
        assert server.predict({"features": {field: value}}).json()["mle"] == {"A": 1, "B": 0}
        tensor = {"name": field, "shape": [1], "datatype": "BYTES", "data": [value]}
        body = {"inputs": [tensor], "outputs": [{"name": "mle"}]}
        inferred = server.post("/v2/models/routing/infer", json=body).json()
        assert inferred["outputs"][0]["data"] == [1, 0]
