import json

import pytest

CONFIG = """
[sources.past]
url = "past.csv"

[classifiers.team]
label = "team"
text = "subject"
number = "seats"

[rates.billing]
success = "team=billing"
"""


@pytest.fixture
def predict(cli, tmp_path):
    (tmp_path / "app.toml").write_text(CONFIG)
    (tmp_path / "past.csv").write_text("subject,seats,team\nrefund,1,billing\ncrash,50,bugs\n")
    assert cli("run", "app.toml", "--until-end").code == 0

    def run(events, *flags):
        outcome = cli("predict", "app.toml", "team", "-", *flags, stdin=events)
        return outcome, [json.loads(line) for line in outcome.out.splitlines()]

    return run


def test_each_event_gets_a_line_in_order_and_a_bad_one_says_why(predict):
    events = '{"subject": "crash"}\n{"seats": "few"}\n{"subject": \n{"seats": 1}\n'
    outcome, lines = predict(events)
    assert outcome.code == 0
    assert [line.get("decision") or line for line in lines] == [
        "bugs",
        {"error": "seats is not a number"},
        {"error": "not valid JSON"},
        "billing",
    ]
    assert " ".join(lines[0]) == "decision probabilities map mle reasons abstained costs"
    assert "no prediction for 2" in outcome.err


def test_a_long_file_keeps_its_order_and_its_ids_and_teaches_nothing(predict, cli, tmp_path):
    rows = [f"{n},{'crash' if n % 3 else 'refund'},other\n" for n in range(2_500)]
    (tmp_path / "new.csv").write_text("n,subject,team\n" + "".join(rows))
    before = cli("show", "app.toml", "--json").json
    outcome = cli("predict", "app.toml", "team", "new.csv", "--id", "n")
    lines = map(json.loads, outcome.out.splitlines())
    assert [(line["id"], line["decision"]) for line in lines] == [
        (str(n), "bugs" if n % 3 else "billing") for n in range(2_500)
    ]
    assert 'no event has a field "seats"' in outcome.err
    assert cli("show", "app.toml", "--json").json == before


def test_it_fails_when_every_event_is_bad(predict):
    outcome, lines = predict('{"seats": "few"}\n')
    assert (outcome.code, len(lines)) == (1, 1)
    assert "nothing could be predicted: seats is not a number" in outcome.err


def test_it_fails_when_the_events_have_none_of_the_features(predict):
    outcome, _ = predict('{"the_subject": "crash"}\n')
    assert outcome.code == 1
    assert 'Did you mean "the_subject"?' in outcome.err


def test_before_any_learning_decisions_are_null_and_no_store_is_made(cli, tmp_path):
    (tmp_path / "app.toml").write_text(CONFIG)
    outcome = cli("predict", "app.toml", "team", "-", stdin='{"subject": "crash"}\n')
    assert outcome.json["decision"] is None
    assert not (tmp_path / "app.db").exists()


@pytest.mark.parametrize(
    ("model", "source", "message"),
    [
        ("tema", "past.csv", 'Did you mean "team"?'),
        ("billing", "past.csv", "doesn't predict"),
        ("team", "http", "/v1/models/MODEL/predict"),
    ],
)
def test_a_wrong_call_gets_one_clear_line(predict, cli, model, source, message):
    outcome = cli("predict", "app.toml", model, source)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.usefixtures("predict")
def test_a_topic_is_read_to_its_end_each_time(cli, broker):
    topic = broker.topic(1)
    topic.send([b'{"subject": "crash"}', b'{"subject": "refund"}'])
    for _ in range(2):
        lines = cli("predict", "app.toml", "team", topic.url).out.splitlines()
        assert [json.loads(line)["decision"] for line in lines] == ["bugs", "billing"]


@pytest.mark.parametrize(
    ("name", "events", "refused"),
    [
        ("new.csv", "subjet,seats\ncrash,1\n", [True]),
        ("new.csv", "subject,subjects,seats\n,crash,1\n", [False]),
        ("new.jsonl", '{"subject": "a"}\n{"subjet": "a", "seats": 1}\n{"x": 1}\n', [0, 1, 0]),
    ],
)
def test_an_event_with_a_misspelt_feature_is_refused(predict, cli, tmp_path, name, events, refused):
    (tmp_path / name).write_text(events)
    lines = map(json.loads, cli("predict", "app.toml", "team", name).out.splitlines())
    assert ['"subjet" is not a feature' in line.get("error", "") for line in lines] == refused


def test_it_reads_numbers_as_the_models_source_does_unless_told_otherwise(cli, tmp_path):
    (tmp_path / "app.toml").write_text(CONFIG.replace('.csv"', '.csv"\ndecimal = ","'))
    (tmp_path / "past.csv").write_text("subject;seats;team\na;1.250;many\na;1,25;billing\n")
    assert cli("run", "app.toml", "--until-end").code == 0
    for flags, team in [((), "many"), (("--decimal", "."), "billing")]:
        outcome = cli("predict", "app.toml", "team", "-", *flags, stdin='{"seats": "1.250"}\n')
        assert outcome.json["decision"] == team
