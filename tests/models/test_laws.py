"""The laws that every kind of model obeys."""

import csv
import gc
import io
import json
from dataclasses import fields

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes import Classifier, ConfigError, Experiment, Rate, Updater
from stream_bayes.engine.erasure import erase
from stream_bayes.engine.reporter import Reporter
from stream_bayes.models.kinds import KINDS, section_of
from stream_bayes.selection import PeriodSelection

BINNED = {
    "won": "won",
    "median": {"when": "won", "quantile": 0.5, "of": "size", "within": "1h"},
    "capped": {"when": "won", "sum": "size", "cap": "p60", "adjust": "1h"},
}
MODELS = {
    "rate": Rate(success="won", by="arm", window="2h"),
    "pools": Rate(success="won", by=["arm", "user", "note", "size"], pool_by="arm"),
    "past": Rate(success="won", by="arm", window="1m", prior="past"),
    "keys": Rate(key="user", where="not(size<0)", success="won", by="arm", window="2h"),
    "watched keys": Rate(key="user", outcome="won", by="arm", window="1m", prior="past"),
    "units": Rate(
        unit="user", exposure="contains(note, red)", success="won", by="arm", within="1m"
    ),
    "outcomes": Rate(outcome="note", by="arm", window="2h"),
    "sums and logins": Experiment(
        unit="user",
        anonymous="device",
        exclude="note=blue 42",
        variant="arm",
        control="a",
        crossover="first",
        goals={
            "spend": {"when": "won", "sum": "size", "within": "1h", "adjust": "1h", "cap": 8},
            "basket": {"when": "won", "sum": "size", "per": "won"},
            "funnel": {"steps": ["note=red", "won"], "within": "1h"},
        },
    ),
    "sums alone": Experiment(
        unit="user", variant="arm", control="a", goals={"spend": {"when": "won", "sum": "size"}}
    ),
    "bins": Experiment(unit="user", variant="arm", control="a", goals=BINNED),
    "clusters": Experiment(unit="user", cluster="note", variant="arm", control="a", goals=BINNED),
    "experiment": Experiment(unit="user", variant="arm", control="a", goal="won", within="1h"),
    "classifier": Classifier(label="won", text="note", category="arm", number="size"),
    "late labels": Classifier(label="won", category=["arm", "note"], key="user", pairs=True),
}
# What depends on order by nature: scores from before each event was learned.
PREQUENTIAL = [
    "naive_bayes_share",
    "confusions",
    "typical",
    "scores",
    "cost",
    "temperature",
    "calibration_error",
    "reliability",
]

OUTCOMES = ["events", "rejected", "skipped", "duplicates", "late"]
START = 1_699_999_200

events = st.lists(
    st.fixed_dictionaries(
        {
            # Ties, and both sides of a bucket's, `within`'s and the window's edge.
            "t": st.sampled_from([START + s for s in (0, 1, 60, 3599, 3600, 3601, 7200, 20_000)]),
            "user": st.sampled_from([0, 1, "1", 2, 3, None]),
            # One of these is a login too.
            "device": st.sampled_from(["phone", "laptop", 3, None]),
            "arm": st.sampled_from(["a", "b", 1, "1", None]),
            "won": st.sampled_from([True, False, "yes", 0, "maybe", None]),
            "note": st.sampled_from(["red fox", "red", "blue 42", ""]),
            "size": st.sampled_from([0, 1.5, "7", -20, None]),
        }
    ),
    min_size=8,
    max_size=25,
)
# Enough groups for a pool's prior, and enough windows for a past.
BACKGROUND = [
    {"t": START - 1 - 3 * n, "arm": "ab"[n % 2], "user": n % 24, "won": n % 7 > 0}
    for n in range(500)
]
cuts = st.integers(0, 12)
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
quick = settings(max_examples=20)


@pytest.fixture(autouse=True, scope="module")
def figures_despite_blanks():
    """These events have so many that a rate would give no rows to compare."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stream_bayes.models.rate.operator.PATTERN_EVENTS", 1_000)
        yield


def counted(model, *batches, **options):
    with Updater({"m": model}, time="t", **options) as updater:
        for batch in batches:
            updater.update(batch)
        return updater.report().to_dict()["models"]["m"]


def test_the_laws_cover_every_kind():
    assert {type(model) for model in MODELS.values()} == {kind.settings for kind in KINDS.values()}


@every_model
@quick
@given(events=events, cut=cuts)
def test_no_figure_depends_on_where_a_batch_ends(model, events, cut):
    assert counted(model, events[:cut], events[cut:]) == counted(model, events)


@every_model
@quick
@given(events=events, chance=st.randoms(use_true_random=True), cut=cuts)
def test_counts_do_not_depend_on_order(model, events, chance, cut):
    def order_free(report):
        if isinstance(model, Classifier):
            for name in PREQUENTIAL:
                del report[name]
            for row in report["rows"]:
                del row["precision"], row["recall"], row["recent_recall"]
            if model.key:  # A label is a correction only if it comes after the one it replaces.
                del report["late_labels"]["corrected"]
        return report

    shuffled = chance.sample(events, len(events))
    expected = order_free(counted(model, events))
    assert order_free(counted(model, shuffled[:cut], shuffled[cut:])) == expected


@every_model
@quick
@given(events=events, cut=cuts)
def test_stopping_and_resuming_changes_nothing(model, tmp_path_factory, events, cut):
    store = tmp_path_factory.mktemp("law") / "store.db"
    counted(model, events[:cut], store=store)
    assert counted(model, events[cut:], store=store) == counted(model, events)


@every_model
@quick
@given(events=events, picks=st.lists(st.integers(0, 7), min_size=8, max_size=20), cut=cuts)
def test_a_repeated_id_counts_once(model, events, picks, cut):
    sent = [events[pick] | {"id": pick} for pick in picks]
    once = counted(model, [events[pick] for pick in dict.fromkeys(picks)])
    repeated = counted(model, sent[:cut], sent[cut:], sent, id="id")
    assert sum(repeated[name] for name in OUTCOMES) == 2 * len(sent)
    assert repeated["duplicates"] >= once["events"]
    assert (repeated["events"], repeated["rows"]) == (once["events"], once["rows"])


@every_model
@quick
@given(events=events, ids=st.lists(st.sampled_from([1, "1", 2, 3, 4]), min_size=25), cut=cuts)
def test_events_that_share_an_id_count_alike_wherever_a_batch_ends(model, events, ids, cut):
    sent = [event | {"id": id} for event, id in zip(events, ids, strict=False)]
    whole = counted(model, sent, id="id")
    assert whole["events"] <= 4
    assert counted(model, sent[:cut], sent[cut:], id="id") == whole


@pytest.mark.parametrize(("name", "found"), [("pools", "priors"), ("past", "alarms")])
@quick
@given(events=events, chance=st.randoms(use_true_random=True), cut=st.integers(0, 500))
def test_a_fitted_prior_depends_on_no_order_or_batch_or_earlier_look(
    name, found, events, chance, cut
):
    model = MODELS[name]
    outage = [{"t": START + n, "arm": "a", "won": False} for n in range(60)]
    events = [*BACKGROUND, *outage, *events, {"t": START + 120, "arm": "b", "won": True}]
    expected = counted(model, events)
    assert any(one.get("pool") or one.get("alarm") for one in expected[found])
    shuffled = chance.sample(events, len(events))
    with Updater({"m": model}, time="t") as updater:
        for batch in (shuffled[:cut], shuffled[cut:]):
            updater.update(batch)
            report = updater.report().to_dict()["models"]["m"]
    assert report == expected


@pytest.mark.parametrize("name", ["experiment", "sums and logins", "clusters", "keys", "units"])
@quick
@given(events=events, theirs=events, cut=cuts)
def test_erasing_a_person_leaves_the_rows_as_if_they_had_never_come(name, events, theirs, cut):
    theirs = [
        one | {"user": None if one["user"] is None else "me", "device": "mine"} for one in theirs
    ]
    theirs.append({"t": START, "user": "me", "device": "mine", "arm": "a", "won": True})
    # The watermark never goes back, so someone else has the newest event.
    events = [*events, {"t": START + 20_000, "user": 0, "arm": "a", "won": True}]
    with Updater({"m": MODELS[name]}, time="t") as updater:
        updater.update(theirs[:cut] + events)
        updater.update(theirs[cut:])
        erase(updater._committer.config, updater._database, "me", 0)
        rows = updater.report().to_dict()["models"]["m"]["rows"]
    assert rows == counted(MODELS[name], events)["rows"]


@every_model
@settings(max_examples=8)
@given(events=events, late=events, person=st.sampled_from("0123"))
def test_a_cached_report_equals_a_fresh_one(model, events, late, person):
    with Updater({"m": model}, time="t") as updater:
        config, database = updater._committer.config, updater._database
        for change in (
            lambda: updater.update(BACKGROUND[:200]),
            lambda: updater.update(events),
            updater._maintenance.run,
            lambda: updater.update(BACKGROUND[200:] + late),
            lambda: erase(config, database, person, START, ["user"]),
        ):
            change()
            fresh = Reporter(config, database).report().to_dict()
            assert updater.report().to_dict() == fresh


@every_model
@pytest.mark.parametrize(
    "asked",
    [{"prior": "1%:1000"}, {"since": START}, {"until": START - 600}, {"step": "5m"}],
    ids=str,
)
def test_a_query_is_answered_or_refused_but_never_ignored(model, asked):
    def history(prior=None, **period):
        groups = [row.group for row in whole["m"].rows]
        return updater._reporter.history("m", groups, prior, PeriodSelection(**period))

    with Updater({"m": model}, time="t") as updater:
        updater.update([event | {"note": "red", "size": 1} for event in BACKGROUND])
        whole = updater.report()
        try:
            assert updater.report(**asked).to_dict() != whole.to_dict()
        except ConfigError as error:
            assert str(error).startswith(f"{next(iter(asked))}: it is only for")
            with pytest.raises(ConfigError, match="it is only for"):
                history(**asked)


def as_table(events, separator):
    text = io.StringIO()
    writer = csv.DictWriter(text, events[0], delimiter=separator)
    writer.writeheader()
    writer.writerows(event | {"won": json.dumps(event["won"])} for event in events)
    return text.getvalue()


FORMATTINGS = {
    "spaced.jsonl": lambda events: "".join(f" {json.dumps(one)}\r\n\r\n" for one in events),
    "array.json": lambda events: json.dumps(events, indent=2, sort_keys=True),
    "batch.json": lambda events: json.dumps({"batch": events}),
    "indented batch.json": lambda events: json.dumps({"batch": events}, indent=1),
    "table.csv": lambda events: as_table(events, ","),
    "titled.csv": lambda events: "Export of 3 March\n\n" + as_table(events, ";"),
}


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(one)}" for key, one in value.items()) + "}"
    return json.dumps(value)


@every_model
def test_reformatting_a_file_changes_no_count(model, cli, tmp_path):
    events = [
        event | {"device": f"d{n % 30}", "note": f"red w{n % 5}", "size": n % 9}
        for n, event in enumerate(BACKGROUND[:120])
    ]
    given = {one.name: getattr(model, one.name) for one in fields(model)}
    table = as_toml({key: value for key, value in given.items() if value})

    def report(name, text):
        (tmp_path / name).write_text(text, newline="")
        (tmp_path / "c.toml").write_text(
            f'store = "{name}.db"\nsources.s = {{ url = "{name}", time = "t" }}\n'
            f"{section_of(model)}.m = {table}\n"
        )
        return cli("run", "c.toml", "--until-end", "--json").json

    plain = report("plain.jsonl", "".join(f"{json.dumps(one)}\n" for one in events))
    assert plain["models"]["m"]["events"] == len(events)
    for name, formatted in FORMATTINGS.items():
        assert report(name, formatted(events)) == plain, name


@every_model
def test_both_databases_give_the_same_report(model, postgres_url):
    events = [
        {"t": 1_700_000_000 + n * 97 % 9000, "user": n % 70, "arm": "aB_é"[n % 70 % 4], "size": n}
        | {"won": n % 3 == 0, "note": f"w{n % 5} Z{n % 7}"}
        for n in range(200)
    ]
    batches = events[:90], events[90:], [{"t": "never"}], events[:5]
    assert counted(model, *batches, id="t", store=postgres_url) == counted(model, *batches, id="t")


@every_model
def test_a_batch_is_freed_without_the_garbage_collector(model):
    """Frames are large and few, so they would pile up before a collection is due."""
    batch = [one | {"note": "red", "size": 1} for one in BACKGROUND]
    with Updater({"m": model}, time="t") as updater:
        updater.update(batch)
        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            updater.update(batch)
            gc.collect()
            assert not [one for one in gc.garbage if isinstance(one, pl.DataFrame | pl.Series)]
        finally:
            gc.set_debug(0)
            gc.garbage.clear()
