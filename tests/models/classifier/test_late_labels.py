import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes import Classifier
from stream_bayes.errors import InputError
from stream_bayes.models.classifier.operator import ClassifierOperator

pytestmark = pytest.mark.slow

KEYED = {"text": "t", "key": "id"}
LEARNED = ("entries", "classes")
DAY = 86_400
START = 1_700_000_000

arrivals = st.fixed_dictionaries(
    {"at": st.integers(START, START + 3)},
    optional={
        "id": st.sampled_from([1, 2, "a\tb"]),
        "t": st.sampled_from(["a", "a b", 'c\n"d"', ""]),
        "y": st.sampled_from(["A", "B", "C\n\\"]),
    },
)


@pytest.mark.parametrize("batch", [1, None])
def test_a_label_is_learned_once_and_another_moves_the_counts(trained, batch):
    stream = [{"id": 1, "t": "a"}, {"id": 1, "y": "A"}, {"id": 1, "y": "A"}]
    assert trained(stream, batch=batch, **KEYED).classes == {"A": 1}
    moved = trained([*stream, {"id": 1, "y": "B"}], batch=batch, **KEYED)
    assert moved.tables(*LEARNED) == trained([{"t": "a", "y": "B"}], text="t").tables(*LEARNED)
    assert (moved.report.tested, moved.report.late_labels.corrected) == (1, 1)
    assert moved.predict(t="a").probabilities == {"B": 1}


def test_a_label_waits_for_its_features(trained):
    model = trained([{"id": 1, "y": "A"}], **KEYED)
    assert (model.classes, model.report.late_labels.waiting_labels) == ({}, 1)
    model.learn([{"id": 1, "t": "a"}])
    assert (model.classes, model.report.late_labels.waiting_labels) == ({"A": 1}, 0)


def test_the_later_time_wins_though_it_arrives_first(trained):
    stream = [{"id": 1, "y": "new", "at": START + 9}, {"id": 1, "t": "a", "y": "old", "at": START}]
    assert trained(stream, batch=1, time="at", **KEYED).classes == {"new": 1}


def test_the_features_that_came_first_are_the_ones_learned(trained):
    stream = [{"id": 1}, {"id": 1, "t": "asked"}, {"id": 1, "t": "resolved", "y": "A"}]
    learned = trained(stream, **KEYED).tables(*LEARNED)
    assert learned == trained([{"t": "asked", "y": "A"}], text="t").tables(*LEARNED)


def test_events_without_a_key_are_learned_at_once(trained):
    model = trained([{"t": "a", "y": "A"}, {"y": "A"}, {"t": "a"}], **KEYED)
    assert model.classes == {"A": 2}
    assert model.report.rejects == {"y and id are both missing": 1}


def test_what_waits_too_long_expires_and_is_counted(trained):
    old = [
        {"id": 1, "t": "a"},
        {"id": 2, "t": "b"},
        {"id": 3, "y": "A"},
        {"id": 4, "t": "c", "y": "A"},
    ]
    stream = [event | {"at": START} for event in old] + [{"id": 5, "t": "d", "at": START + 3 * DAY}]
    model = trained(time="at", lateness="2d", **KEYED)
    model.updater._maintenance_due = float("inf")
    model.updater._maintenance._expired_at.clear()
    model.learn(stream).updater._maintenance.run()
    late = model.report.late_labels
    assert (late.expired_features, late.expired_labels) == (2, 1)
    assert (late.waiting_features, late.waiting_labels) == (1, 0)
    assert model.learn([{"id": 1, "y": "B", "at": START + 3 * DAY}]).classes == {"A": 1}


@settings(max_examples=40)
@given(
    st.lists(arrivals, min_size=1, max_size=15), st.sampled_from([None, "at"]), st.integers(1, 4)
)
def test_joins_and_their_scores_are_the_same_at_any_batch_size(trained, stream, time, batch):
    whole, cut = (trained(stream, batch=size, time=time, **KEYED) for size in (None, batch))
    assert cut.tables() == whole.tables()


@settings(max_examples=40)
@given(st.lists(arrivals, min_size=1, max_size=15), st.data())
def test_with_times_any_order_learns_each_keys_first_features_and_last_label(trained, stream, data):
    final = [event for event in stream if "id" not in event]
    for key in {event["id"] for event in stream if "id" in event}:
        own = [event for event in stream if event.get("id") == key]
        texts = [
            (not e.get("t"), e["at"], e.get("t", "")) for e in own if e.get("t") or "y" not in e
        ]
        labels = [(event["at"], event["y"]) for event in own if "y" in event]
        if texts and labels:
            # Of two texts at one time, the one whose JSON sorts first is kept.
            first = min(texts, key=lambda text: (*text[:2], text[2] + '"'))
            final.append({"t": first[2], "y": max(labels)[1]})
    shuffled = trained(data.draw(st.permutations(stream)), batch=3, time="at", **KEYED)
    assert shuffled.tables(*LEARNED) == trained(final, text="t").tables(*LEARNED)


def test_banking77_posted_with_labels_500_rows_late_ends_as_the_file_does(trained, public_data):
    rows = pl.read_csv(public_data / "banking77.csv.gz")
    posted = trained(label="category", text="text", key="id")
    event, stream = ClassifierOperator(posted.model).as_event, []
    for n in range(len(rows) + 500):
        if n < len(rows):
            stream.append(event({"text": rows["text"][n]}, id=n))
        if n >= 500:
            stream.append(event(None, rows["category"][n - 500], n - 500))
    half = len(stream) // 2
    posted.learn(stream[:half], batch=3_000).learn(stream[half - 700 :], batch=3_000)
    assert posted.current_tables() == trained(rows, label="category", text="text").current_tables()


def test_a_posted_event_holds_only_the_models_own_fields():
    model = Classifier(label="team.name", category="user.plan", key="ticket")
    features = {"user": {"plan": "pro", "password": "x"}, "team.name": "smuggled"}
    assert ClassifierOperator(model).as_event(features, id=7) == {"user.plan": "pro", "ticket": 7}
    assert ClassifierOperator(model).as_event(None, "billing", 7) == {
        "team.name": "billing",
        "ticket": 7,
    }


@pytest.mark.parametrize(
    ("key", "arguments", "message"),
    [
        (None, ({"t": "a"}, "A", 7), "id: this classifier has no key"),
        ("id", ({"t": "a"}, None, None), "label is missing"),
        ("id", (None, None, 7), "label is missing"),
        ("id", (None, "A", None), "features: missing"),
        ("id", ({"t": "a"}, " ", None), "label is missing"),
        ("id", ({"t": "a"}, ["A"], None), "label is an object or a list"),
        ("id", ({"t": "a"}, "A", "7" * 1_001), "id is over 1,000 bytes"),
        ("id", ({"t": {}}, "A", 7), "t is an object or a list"),
    ],
)
def test_a_post_that_would_be_rejected_is_refused(key, arguments, message):
    with pytest.raises(InputError, match=message):
        ClassifierOperator(Classifier(label="y", text="t", key=key)).as_event(*arguments)


def test_features_and_labels_from_two_sources_join(cli, tmp_path):
    (tmp_path / "asked.csv").write_text("id,t\n1,refund\n2,crash\n3,hello\n")
    (tmp_path / "solved.csv").write_text("id,y\n2,bugs\n1,billing\n4,bugs\n")
    (tmp_path / "app.toml").write_text(
        'sources = { asked.url = "asked.csv", solved.url = "solved.csv" }\n'
        'classifiers.team = { source = ["asked", "solved"], label = "y", text = "t", key = "id" }\n'
    )
    late = cli("run", "app.toml", "--until-end", "--json").json["models"]["team"]["late_labels"]
    assert (late["waiting_features"], late["waiting_labels"]) == (1, 1)
    assert (
        cli("predict", "app.toml", "team", "-", stdin='{"t": "crash"}').json["decision"] == "bugs"
    )
