"""A login with very many anonymous ids, and an anonymous id with very many logins."""

import random

import polars as pl
import pytest

from stream_bayes import Updater
from stream_bayes.engine.maintenance import Maintenance
from stream_bayes.store.keyed import StoredFacts
from tests.models.experiment.oracle import HOUR, START, shop, stream, summarize_after
from tests.models.experiment.test_facts import (
    assert_equals_the_query,
    exported,
    fed,
    stored_sums,
)

pytestmark = pytest.mark.slow

BATCH = 500
SEEN = {"test": "x", "variant": "A", "total": 1}


def one_login(n):
    return SEEN | {"user": "bot", "device": f"d{n}", "event": ["saw", "order"][n % 2]}


def one_login_after_a_visit(n):
    """Each new anonymous id has an order of its own before it signs in."""
    visit = {"device": f"d{n // 2}", "event": "order", "total": 1}
    return SEEN | visit | {"user": "bot", "event": "saw"} if n % 2 == 0 else visit


def one_device(n):
    return SEEN | {"user": f"u{n // 2}", "device": "kiosk", "event": ["saw", "order"][n % 2]}


@pytest.fixture
def rows_read(monkeypatch):
    rows = []
    for name in ("read", "summaries"):
        method = getattr(StoredFacts, name)

        def counting(*given, method=method):
            rows.append(len(found := method(*given)))
            return found

        monkeypatch.setattr(StoredFacts, name, counting)
    return rows


@pytest.fixture
def short_reads(monkeypatch):
    summarize_after(monkeypatch, 5)


@pytest.mark.parametrize(
    ("event", "totals"),
    [(one_login, (1, 1)), (one_login_after_a_visit, (1, 1)), (one_device, (40_500, 40_500))],
)
def test_a_batch_reads_no_more_after_80_000_events_than_after_2_000(
    store_url, rows_read, event, totals
):
    model = shop(goals={"bought": "event=order", "orders": {"when": "event=order", "count": True}})
    with Updater({"m": model}, store_url, time="t") as updater:

        def send(start, end):
            rows_read.clear()
            # A summary has a row for each doubling of the delay, so these are all in one.
            updater.update([event(n) | {"t": START + (n and 2**17 + n)} for n in range(start, end)])
            return sum(rows_read)

        send(0, 2_000)
        early = send(2_000, 2_000 + BATCH)
        send(2_000 + BATCH, 80_500)
        assert send(80_500, 81_000) <= early < 2 * BATCH
        bought = updater.report()["m"].rows[0]
        assert (bought.successes, bought.trials) == totals
        assert exported(updater)["orders"].sum() == 40_500


def tangled(seed):
    """Few logins with many devices, shared devices, and logins that are others' devices."""
    chance, events = random.Random(seed), []
    for event in stream(seed)[:700]:
        ids = {}
        if chance.random() < 0.6:
            ids["device"] = chance.choice(["kiosk", "kiosk", f"d{chance.randrange(150)}"])
        if chance.random() < 0.5 or not ids:
            ids["user"] = chance.choice(["bot", f"u{chance.randrange(40)}"])
        if chance.random() < 0.02:
            ids = {
                "user": chance.choice(["kiosk", "d1", "d2", "u1"]),
                "device": f"u{len(events) % 9}",
            }
        rest = {key: value for key, value in event.items() if key not in ("user", "device", "id")}
        if "variant" in rest:
            rest["variant"] = "A" if chance.random() < 0.98 else "B"
        events.append(rest | ids)
    return events


@pytest.mark.parametrize("seed", range(3))
def test_summaries_of_tangled_people_change_nothing_in_any_order(seed, store_url, request):
    events, model = tangled(seed), shop(crossover="first", exclude=None)
    summarize_after(request.getfixturevalue("monkeypatch"), 5, ["outcomes"])
    whole = fed(model, events, sizes=(700, 700))
    assert stored_sums(whole)
    request.getfixturevalue("short_reads")
    if seed:
        events.sort(key=lambda event: event["t"], reverse=seed == 2)
    with fed(model, events, store_url, (5, 40)) as updater:
        assert stored_sums(updater) == stored_sums(whole)
        assert updater.report()["m"].rows == whole.report()["m"].rows


def person(*events):
    """Events of a login that has ten devices, which makes it large under `short_reads`."""
    visits = [SEEN | {"event": "saw", "user": "u", "device": f"d{n}"} for n in range(10)]
    return [{"t": START + HOUR} | event for event in (*visits, *events)]


def arm(updater):
    row = updater.report()["m"].rows[0]
    return row.successes, row.trials


@pytest.mark.usefixtures("short_reads")
def test_a_device_that_turns_out_to_be_anothers_takes_its_order_and_its_mark_along():
    model = shop(goals={"bought": "event=order"})
    marked = [{"device": "d1", "event": "order"}, {"device": "d1", "staff": True}]
    earlier = {"user": "other", "device": "d1", "t": START}
    assert arm(fed(model, person(marked[0]), sizes=(1, 1))) == (1, 1)
    assert arm(fed(model, person(*marked, earlier), sizes=(1, 1))) == (0, 1)
    also_staff = {"user": "u", "staff": True}
    assert arm(fed(model, person(*marked, also_staff, earlier), sizes=(1, 1))) == (0, 0)


@pytest.mark.usefixtures("short_reads")
def test_a_known_login_is_not_stored_again():
    def facts(times):
        again = [{"user": "u", "device": "d1"}] * times
        with fed(shop(), person(*again), sizes=(1, 1))._database.reading() as connection:
            return connection.run("SELECT COUNT(*) FROM facts WHERE model > 0")

    assert facts(5) == facts(0)


@pytest.mark.usefixtures("short_reads")
def test_a_devices_expired_order_leaves_its_logins_summary():
    model = shop(goals={"bought": "event=order"}, lateness="1d")
    links = [{"user": "u", "device": f"d{n}"} for n in range(10)]
    order = {"device": "d1", "event": "order", "t": START + HOUR}
    updater = fed(model, [*links, order, {"user": "late", "t": START + 100 * HOUR}], sizes=(1, 1))
    Maintenance(updater._committer).run()
    updater.update(SEEN | {"event": "saw", "user": "u", "id": "last", "t": START})
    assert arm(updater) == (exported(updater)["bought"].sum(), 1) == (0, 1)


@pytest.mark.usefixtures("short_reads")
def test_summaries_that_format_2_left_are_ignored():
    events = [{"id": f"e{place}"} | event for place, event in enumerate(stream(0))]
    updater = fed(shop(), events[:-200])
    with updater._database.writing() as connection:  # They had no header, and covered less.
        assert connection.run("DELETE FROM facts WHERE model < 0 AND kind <> -2 RETURNING 1")
    updater.update(events[-200:])
    assert_equals_the_query(updater, events)


@pytest.mark.parametrize("seed", range(2))
def test_aliases_give_the_same_people_in_any_order_and_in_a_recount(seed, store_url, request):
    events, chance = tangled(seed)[:300], random.Random(seed)
    ids = sorted({event[key] for event in events for key in ("user", "device") if key in event})
    for event in chance.sample([event for event in events if "user" in event], 12):
        event["alias"] = chance.choice(ids)
    model = shop(anonymous=["device", "alias"], exclude=None)
    summarize_after(request.getfixturevalue("monkeypatch"), 5, ["outcomes"])
    whole = fed(model, events, sizes=(300, 300))
    assert len(exported(whole)) < len(exported(fed(shop(exclude=None), events, sizes=(300, 300))))
    request.getfixturevalue("short_reads")
    request.getfixturevalue("monkeypatch").setattr("stream_bayes.store.keyed._FACTS_PER_PAGE", 150)
    chance.shuffle(events)
    with fed(model, events, store_url, (5, 40)) as updater:
        assert stored_sums(updater) == stored_sums(whole)
        assert updater.report()["m"].rows == whole.report()["m"].rows
        rows = exported(updater).filter(pl.col("excluded").is_null())
        assert len(rows) == sum(one.users for one in whole.report()["m"].experiments)
