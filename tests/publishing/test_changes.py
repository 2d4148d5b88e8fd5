"""What is announced, and when, by real processes."""

import random
import shutil
from itertools import pairwise

import pytest

from tests.publishing.shop import (
    EXPERIMENT,
    QUICK,
    SECRET,
    append,
    configure,
    lopsided,
    publish,
    states,
    the_rest,
    views,
)
from tests.services import eventually

pytestmark = pytest.mark.slow


def test_a_run_to_the_end_logs_each_change_once_with_nothing_published(tmp_path, command):
    config = configure(tmp_path, EXPERIMENT)
    for events in (lopsided("x"), [], the_rest("x")):
        append(tmp_path, events)
        command("run", config, "--until-end")
    broken, mended = command("changes", config, "--json").json["changes"]
    assert states([broken, mended]) == [("split", "x", "broken"), ("split", "x", "ok")]
    assert (broken["figures"]["users"], mended["figures"]["users"]) == (120, 200)
    listed = command("changes", config, "shop", "--since", mended["time"]).out
    assert "as planned again" in listed
    assert "blocked" not in listed


def test_what_a_receiver_missed_comes_with_the_next_run(tmp_path, command, receiver):
    config = configure(tmp_path, EXPERIMENT, publish(receiver.url, secret=SECRET))
    append(tmp_path, lopsided("x"))
    assert "405 to HEAD" in command("check", config).out
    assert not receiver.attempts
    receiver.status = 503
    failed = command("run", config, "--until-end")
    assert "publish.oncall: it answers 503" in failed.err
    assert not any(part in failed.err + failed.out for part in ("T0PSECRET", SECRET[6:], "127.0"))
    shutil.copy(tmp_path / "shop.db", tmp_path / "backup.db")
    receiver.status = 200
    append(tmp_path, the_rest("x"))
    command("run", config, "--until-end")
    assert states(receiver.messages) == [("split", "x", "broken"), ("split", "x", "ok")]
    assert len({one.message["id"] for one in receiver.attempts}) == 2

    shutil.copy(tmp_path / "backup.db", tmp_path / "shop.db")
    append(tmp_path, lopsided("y"))
    command("run", config, "--until-end")
    assert ("split", "y", "broken") in states(receiver.messages[2:])


def test_the_pause_between_attempts_doubles(tmp_path, product, receiver):
    receiver.status = 503
    append(tmp_path, lopsided("x"))
    server = product("run", configure(tmp_path, EXPERIMENT, publish(receiver.url)))
    eventually(lambda: len(receiver.times) >= 4)
    pauses = [later - earlier for earlier, later in pairwise(receiver.times[:4])]
    assert all(pause > least for pause, least in zip(pauses, [0.37, 0.74, 1.49], strict=True))
    assert server.err.count("will retry") == 1


def test_a_split_at_the_edge_is_announced_once(tmp_path, product, receiver):
    config = configure(tmp_path, EXPERIMENT, publish(receiver.url))
    append(tmp_path, views("x", "A", count=150) + views("x", "B", count=70))
    server, a, b = product("run", config).ready(), 150, 70

    def is_broken():
        splits = server.get("/v1/report").json()["models"]["shop"]["experiments"]
        split = max(splits, key=lambda one: one["users"])
        assert split["users"] == a + b
        return [split["split_mismatch"]]

    eventually(lambda: receiver.messages)
    for round in range(2):
        assert eventually(is_broken) == [True]
        append(tmp_path, views("x", "B", b, 25) + lopsided(f"witness {round}"))
        b += 25
        # Each witness's message shows that the announcer has seen these counts.
        eventually(lambda: len(receiver.messages) >= 2 + round)  # noqa: B023
        assert eventually(is_broken) == [False]
        append(tmp_path, views("x", "A", a, 42))
        a += 42
    assert [one for one in states(receiver.messages) if "x" in one] == [("split", "x", "broken")]


def test_a_backlog_pages_nobody_for_what_is_over(tmp_path, product, receiver):
    config = configure(tmp_path, EXPERIMENT, publish(receiver.url))
    filler = [{"event": "other", "text": "x" * 4_000}] * 8_000
    append(tmp_path, lopsided("over") + filler + the_rest("over") + lopsided("now"))
    slowed = """
import time
from stream_bayes.engine.committer import Committer
commit = Committer.commit
Committer.commit = lambda *given: [commit(*given), print("batch", flush=True), time.sleep(1)][0]
"""
    server = product("run", config, prelude=slowed)
    assert states(eventually(lambda: receiver.messages)) == [("split", "now", "broken")]
    assert server.out.count("batch") > 1


def test_a_receiver_that_hangs_holds_up_no_count_and_shows_in_the_metrics(
    tmp_path, product, receiver
):
    config = configure(tmp_path, EXPERIMENT, publish(receiver.url))
    receiver.status = 500
    receiver.answering.clear()
    append(tmp_path, lopsided("x"))
    server = product("run", config).ready()
    eventually(lambda: receiver.attempts)
    append(tmp_path, lopsided("y"))
    eventually(lambda: len(server.get("/v1/changes").json()["changes"]) == 2)
    receiver.answering.set()
    wanted = ('outbox_messages{destination="oncall"} 2', 'destination_up{destination="oncall"} 0')
    eventually(lambda: all(line in server.get("/metrics").text for line in wanted))
    assert "T0PSECRET" not in server.get("/metrics").text + server.err
    newest = server.get("/v1/changes", params={"last": 1, "type": "split"}).json()
    assert (states(newest["changes"]), newest["more"]) == ([("split", "y", "broken")], True)
    assert server.get("/v1/changes", params={"since": "lately"}).status_code == 422
    assert server.stop() == 0


def test_drift_and_a_stopped_model_are_announced(tmp_path, product, receiver):
    models = """
[classifiers.kind]
label = "kind"
text = "body"
[rates.by_id]
success = "kind=spam"
by = "id"
max_groups = 10
"""
    config, draw = configure(tmp_path, models, publish(receiver.url)), random.Random(0)
    kinds = draw.choices(["spam", "ham"], k=2_500)
    bodies = kinds[:2_000] + draw.choices(["spam", "ham"], k=500)
    events = enumerate(zip(kinds, bodies, strict=True))
    append(tmp_path, [{"id": n, "kind": kind, "body": body} for n, (kind, body) in events])
    product("run", config, prelude=QUICK)
    eventually(lambda: len(receiver.messages) == 4)
    found = [(one["model"], *one["group"].values(), one["state"]) for one in receiver.messages]
    assert sorted(found) == [
        ("by_id", "stopped"),
        ("kind", "drifting"),
        ("kind", "ham", "fallen"),
        ("kind", "spam", "fallen"),
    ]


def test_a_worker_says_why_it_exits(tmp_path, command, receiver):
    config = configure(tmp_path, EXPERIMENT, publish(receiver.url))
    append(tmp_path, views("x", "A", count=3))
    command("run", config, "--until-end")
    counted = (tmp_path / "events.jsonl").read_text()
    (tmp_path / "events.jsonl").write_text(counted.replace("x-A2", "x-A9"))
    command("run", config, code=1)
    (tmp_path / "events.jsonl").write_text(counted)
    command("run", config, "--until-end")
    assert states(receiver.messages) == [("source", "events", "down"), ("source", "events", "ok")]
