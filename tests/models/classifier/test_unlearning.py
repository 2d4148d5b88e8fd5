import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes import Classifier, InputError, Updater
from stream_bayes.engine import erasure, registration
from stream_bayes.models.classifier.event_log import Replay
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.keyed import States
from tests.models.classifier.streams import FEATURES, START, events

pytestmark = pytest.mark.slow

DAY = 86_400
GOOD, BAD, LATER = events(150), events(100, seed=1, shift=1), events(90, seed=2)
WHEN = {"since": BAD[0]["at"], "until": LATER[0]["at"]}


def fed(*batches, store=None, id=None, time="at", **own):
    updater = Updater({"m": Classifier(label="y", **FEATURES | own)}, store, time=time, id=id)
    for batch in batches:
        updater.update(batch)
    return updater


def learned(updater):
    """Every table of the model's own, its history, and what its keys hold."""
    maintain(updater, expire=False)
    with updater._database.reading() as connection:
        counts = StoredCounts(connection, number := updater._committer.ids["m"])
        tables = {t: counts.totals(t).rows() for t in counts.tables() if not t.startswith("_")}
        states = [row for page in States(connection, number, "keys").pages() for row in page.rows()]
    return {t: rows for t, rows in tables.items() if rows}, updater.history("m").rows(), states


def maintain(updater, expire=True):
    updater._maintenance._expired_at["m"] = 0 if expire else 2**62
    updater._maintenance.run()


def logged(updater):
    with updater._database.reading() as connection:
        return b"".join(bytes(block) for (block,) in connection.run("SELECT block FROM event_log"))


@pytest.mark.parametrize("own", [{}, {"weighted": True}, {"forgetting": True, "key": "id"}])
def test_it_is_as_if_they_had_never_come(own):
    updater = fed(GOOD + BAD[:10], BAD[10:] + LATER[:5], LATER[5:], abstain=0.2, **own)
    twin = fed(GOOD + LATER, abstain=0.2, **own)
    assert updater.predict("m", {"t": "w1"}) != twin.predict("m", {"t": "w1"})
    assert updater.unlearn("m", **WHEN) == 100
    assert updater.predict("m", {"t": "w1"}) == twin.predict("m", {"t": "w1"})
    assert learned(updater) == learned(twin)
    assert updater.unlearn("m", **WHEN) == 0


def test_by_id_and_by_label_and_the_right_label_may_then_be_sent():
    typo = GOOD[7] | {"y": "Bb"}
    updater = fed([*GOOD[:7], typo], BAD[:2], id="id", weighted=True)
    assert updater.unlearn("m", label="Bb") == 1
    assert updater.unlearn("m", id=["1-0", "1-1"]) == 2
    updater.update([typo, *BAD[:2], *GOOD])  # The bad ones are delivered again.
    assert learned(updater) == learned(fed(GOOD, weighted=True))


def test_a_later_event_with_an_unlearned_label_is_learned():
    updater = fed(GOOD, time=None)
    updater.unlearn("m", label="A")
    updater.update(GOOD)
    assert updater.report()["m"].rows[0].successes == sum(one["y"] == "A" for one in GOOD)


arrivals = st.fixed_dictionaries(
    {"at": st.integers(START, START + 3), "id": st.sampled_from([1, 2, "a\tb"])},
    optional={"t": st.sampled_from(["a", "a b", 'c\n"d"']), "y": st.sampled_from("ABC")},
)


@settings(max_examples=25)
@given(st.lists(st.lists(arrivals, min_size=1, max_size=4), min_size=1, max_size=4))
def test_late_labels_and_corrections_fall_back_to_what_else_came(batches):
    batches = [[{"at": START, "id": 0, "y": "A"}], *batches]
    updater = fed(*batches, key="id", weighted=True)
    updater.unlearn("m", label="A")
    kept = [event for batch in batches for event in batch if event.get("y") != "A"]
    assert learned(updater) == learned(fed(kept, key="id", weighted=True))


@pytest.mark.parametrize("stamps", [{"time": "at"}, {"time": None}, {"time": None, "id": "id"}])
def test_it_lasts_through_a_restart_and_a_reset(tmp_path, stamps):
    stream, store = GOOD + [one | {"y": "bad"} for one in BAD] + LATER, tmp_path / "s.db"
    twin = fed(GOOD + LATER, weighted=True, **stamps)
    with fed(stream, store=store, weighted=True, **stamps) as updater:
        updater.unlearn("m", label="bad")
    with fed(store=store, weighted=True, **stamps) as updater:
        assert learned(updater) == learned(twin)
        registration.reset(updater._database, "m")
        updater.update(stream)
        assert learned(updater) == learned(twin)
        assert updater.report()["m"].skipped == 100


def test_it_is_exact_after_older_events_have_expired_and_refuses_those():
    old = [one | {"at": one["at"] - 5 * DAY, "t": f"{one['t']} ancient"} for one in events(70, 3)]
    own = {"lateness": "2d", "forgetting": True, "key": "id"}
    updater, twin = fed(old, GOOD, BAD, LATER, **own), fed(old, GOOD, LATER, **own)
    for expired in (False, True):
        before = learned(updater)
        for too_old in ({"since": old[-1]["at"]}, {"label": "A"}, {"id": ["1-0", "3-0"]}):
            with pytest.raises(InputError, match=r"nothing was unlearned.*`lateness` \(2d"):
                updater.unlearn("m", **too_old)
        assert learned(updater) == before
        assert (b"ancient" in logged(updater)) != expired
        maintain(updater)
    maintain(twin)
    assert updater.unlearn("m", **WHEN) == 100
    assert learned(updater) == learned(twin)


def test_each_event_is_learned_again_under_the_settings_of_its_time(tmp_path):
    for name, second in (("bad.db", BAD + LATER), ("good.db", LATER)):
        fed(GOOD, store=tmp_path / name, smoothing=2).close()
        fed(second, store=tmp_path / name, weighted=True).close()
    updater, twin = (fed(store=tmp_path / name, weighted=True) for name in ("bad.db", "good.db"))
    updater.unlearn("m", **WHEN)
    assert learned(updater) == learned(twin)


def test_what_a_worker_learns_during_the_replay_is_kept(monkeypatch):
    own = {"key": "id", "weighted": True}
    meanwhile = [*LATER, {"id": "1-0", "at": LATER[-1]["at"], "y": "A"}]
    updater, learn, batches = fed(GOOD, BAD, **own), Replay.learn, [meanwhile]

    def learn_and_update(replay, blocks):
        learn(replay, blocks)
        while batches:
            updater.update(batches.pop())

    monkeypatch.setattr(Replay, "learn", learn_and_update)
    updater.unlearn("m", since=BAD[0]["at"])
    assert learned(updater) == learned(fed(GOOD, meanwhile, **own))


def test_erase_removes_what_is_kept_under_a_key_or_an_id():
    mine = [{"id": "me", "at": START, "t": "secret"}, {"id": "me", "at": START, "y": "A"}]
    waiting = {"id": "me too", "at": START, "t": "secret"}
    updater = fed(GOOD, mine[:1], mine[1:], [waiting], key="id", weighted=True)
    config, database = updater._committer.config, updater._database
    assert [erasure.erase(config, database, unit, 0).facts for unit in ("me", "me too")] == [2, 1]
    updater.update(mine)
    assert learned(updater) == learned(fed(GOOD, key="id", weighted=True))
    assert b"secret" not in logged(updater)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({}, "say which labels"),
        ({"label": "AA"}, 'no event has the label "AA". Did you mean "A"'),
        ({"id": ["0-1", "nope"]}, 'no label is kept under the key or id "nope"'),
        ({"since": "yesterdy"}, 'since: "yesterdy" is not a time'),
        ({"since": 7}, "since: 7 would be read as seconds after 1970"),
        ({"since": "30"}, "since: 30 would be read as seconds after 1970"),
        ({"since": START + 1, "until": START}, "must be later"),
        ({"id": " "}, "id is missing"),
    ],
)
def test_a_wrong_choice_is_refused_and_changes_nothing(choice, message):
    updater = fed(GOOD, id="id")
    with pytest.raises(ValueError, match=message):
        updater.unlearn("m", **choice)
    assert updater.report()["m"].tested == 150
