"""`erase` removes exactly one person: all of them, and nothing of anyone else."""

import json
import threading
from contextlib import closing
from functools import partial
from pathlib import Path
from shutil import copytree

import pytest

from stream_bayes.config import load_config
from stream_bayes.engine import erasure
from stream_bayes.engine.erasure import screened
from stream_bayes.publishing.sender import set_aside
from stream_bayes.store.database import Database
from stream_bayes.store.inbox import Inbox, Post
from stream_bayes.store.outbox import Outbox, Record
from stream_bayes.store.schema import PRIMARY_KEYS

pytestmark = pytest.mark.slow

START = 1_700_000_000
SOURCE = 'sources.web = { url = "http", time = "t", id = "n" }\n'
EXPERIMENT = """
[experiments.e]
unit = "user"
anonymous = "device"
exposure = "event=saw"
variant = "arm"
control = "a"
goals.order = { when = "event=bought", within = "1d" }
"""
LATER_GOAL = 'goals.referred = { when = "not(missing(referrer))", within = "1d" }\n'
MODELS = {
    "experiment": EXPERIMENT,
    "segments": EXPERIMENT.replace("\nvariant", '\nby = "referrer"\nvariant'),
    "rate": '[rates.r]\nsuccess = "event=bought"\nby = "user"\nprior = "50%:2"\n',
    "alarms": '[rates.r]\nsuccess = "event=bought"\nby = "user"\nprior = "past"\nwindow = "1m"\n',
    "units": '[rates.r]\nunit = "user"\nexposure = "event=saw"\nsuccess = "event=bought"\n',
    "keys": '[rates.r]\nkey = "user"\noutcome = "note"\nprior = "past"\nwindow = "1m"\n',
    "their keys": '[rates.r]\nkey = "t"\nsuccess = "event=bought"\nby = "user"\n',
    "outcomes": '[rates.r]\noutcome = "note"\nby = "user"\n',
    "keyed": '[classifiers.c]\nlabel = "arm"\ntext = "note"\nkey = "user"\nweighted = true\n',
    "category": '[classifiers.c]\nlabel = "arm"\ntext = "note"\ncategory = "user"\n',
}


def visit(user, at, **more):
    seen = {"user": user, "arm": "ab"[at % 2], "note": f"w{at % 3}", "t": START + at, **more}
    return [seen | {"event": "saw", "n": f"s{at}"}, seen | {"event": "bought", "n": f"b{at}"}]


def others(count, first=10, **more):
    return [one for n in range(first, first + count) for one in visit(f"u{n}", n, **more)]


class Shop:
    def __init__(self, cli, folder, name, store, models):
        self._cli, self._path, self.store = cli, folder / f"{name}.toml", str(store)
        self._path.write_text(f'store = "{store}"\n{SOURCE}{models}')

    def post(self, events, key=None):
        records = [one if isinstance(one, bytes) else json.dumps(one).encode() for one in events]
        with closing(Database(self.store)) as database:
            inbox = Inbox(database, partial(screened, load_config(self._path)))
            assert inbox.post([Post("web", records, key)], 2**60) == [True]
        return self

    def add(self, setting):
        self._path.write_text(self._path.read_text() + setting)
        return self

    def run(self):
        return self._cli("run", self._path, "--until-end", "--json").json["models"]

    def rows(self):
        return {name: model["rows"] for name, model in self.run().items()}

    def erase(self, unit, *flags):
        return self._cli("erase", self._path, "--unit", unit, *flags)

    def tables_with(self, text):
        with closing(Database(self.store)) as database, database.reading() as connection:
            tables = {one: connection.run(f"SELECT * FROM {one}") for one in PRIMARY_KEYS}
        return [table for table, rows in tables.items() if text in repr(rows)]


@pytest.fixture
def shops(cli, tmp_path, store_url):
    """One on each database, and a twin that is to see nothing of the person."""
    return lambda models: (
        Shop(cli, tmp_path, "shop", store_url, models),
        Shop(cli, tmp_path, "twin", tmp_path / "twin.db", models),
    )


@pytest.mark.parametrize("unit", ["ada-1815@example.org", "7", "4815162342"])
@pytest.mark.parametrize("kind", MODELS)
def test_it_is_as_if_the_person_had_never_come(shops, cli, tmp_path, kind, unit):
    shop, twin = shops(MODELS[kind])
    theirs, bad = visit(unit, 1, note="zanzibar"), {"user": unit, "t": "never", "note": "zanzibar"}
    rest = others(30, referrer="google")
    rest[3]["n"] = "7"
    shop.post([*theirs, bad, *rest]).run()
    knows_users = kind in ("experiment", "keyed", "units", "keys")
    outcome = shop.erase(unit, *(() if knows_users else ("--field", "user")))
    assert outcome.code == 0, outcome.err
    twin.post(rest)
    for again in (visit(unit, 2, note="zanzibar"), rest[:10]):
        assert shop.post(again).rows() == twin.rows()
    assert cli("backup", "shop.toml", "copy.db").code == 0
    for secret in ["zanzibar", unit] if len(unit) > 1 else ["zanzibar", '"user": "7"']:
        assert shop.tables_with(secret) == []
        assert not any(secret.encode() in one.read_bytes() for one in tmp_path.glob("*.db*"))
    if kind == "experiment":
        assert shop.add(LATER_GOAL).rows() == twin.add(LATER_GOAL).rows()


@pytest.mark.parametrize(
    ("unit", "named"),
    [
        ("ada-1815", "ada-1815"),
        ("4815162342", 4815162342),
        ("zoë@example.org", "https://shop.example/?ref=zo%C3%AB%40example.org"),
        ("zoë@example.org", "Ask zoë@example.org."),
    ],
)
def test_others_who_name_the_person_stay_whole(shops, unit, named):
    shop, twin = shops(EXPERIMENT)
    rest = others(20, referrer=named) + others(5, first=40)
    shop.post(visit(unit, 1) + rest, key=f"order {unit}".replace("ë", "e")).run()
    assert "Posted events: 2." in shop.erase(unit).err
    rows = shop.add(LATER_GOAL).rows()
    assert rows == twin.post(rest).add(LATER_GOAL).rows()
    assert sum(row["successes"] for row in rows["e"] if row["group"]["goal"] == "referred") == 20
    assert shop.tables_with(json.dumps(named).strip('"')) == []


@pytest.mark.parametrize("device", ["d1", "family-tablet"])
def test_others_who_used_their_device_while_signed_in_stay_whole(shops, device):
    shop, twin = shops(EXPERIMENT)
    rest = others(20, device=device, referrer="google")
    shop.post(visit(None, 0, device=device) + visit("ada-1815", 1, device=device) + rest).run()
    assert "Ids: 2." in shop.erase("ada-1815").err
    assert shop.tables_with(f'"{device}"') == shop.tables_with(f"'{device}'") == []
    late = others(3, first=50, device=device, referrer="google")
    assert shop.post(late).add(LATER_GOAL).rows() == twin.post(rest + late).add(LATER_GOAL).rows()


@pytest.mark.parametrize(
    "model",
    [
        MODELS["segments"],
        EXPERIMENT.replace("\nvariant", '\ncluster = "referrer"\nvariant'),
        EXPERIMENT + 'goals.n = { when = "event=bought", count = true, once_per = "referrer" }\n',
        EXPERIMENT + '[rates.r]\nsuccess = "event=bought"\nby = "referrer"\n',
        EXPERIMENT + '[rates.r]\nkey = "user"\noutcome = "referrer"\n',
        EXPERIMENT + '[classifiers.c]\nlabel = "arm"\ncategory = "referrer"\nkey = "n"\n',
    ],
    ids=["segment", "cluster", "once_per", "group", "outcome", "feature"],
)
def test_a_group_of_others_that_is_named_after_them_keeps_its_counts(shops, model):
    shop, twin = shops(model)
    rest = others(20, referrer="ada-1815")
    shop.post(rest).run()
    assert shop.erase("ada-1815").code == 0
    assert shop.tables_with("ada-1815") == []

    def counts(rows):
        return [(row["trials"], row["successes"]) for model in rows.values() for row in model]

    assert counts(shop.rows()) == counts(twin.post(rest).rows())


def test_an_event_that_is_numbered_like_the_user_stays_learned(shops):
    shop, _ = shops(EXPERIMENT + '[classifiers.c]\nlabel = "arm"\ntext = "note"\n')
    shop.post([*visit("7", 1), visit("bob", 2)[0] | {"n": 7}]).run()
    assert shop.erase("7").code == 0
    assert shop.run()["c"]["tested"] == 3


def test_a_user_and_a_key_with_one_number_are_told_apart(shops):
    shop, _ = shops(EXPERIMENT + '[classifiers.c]\nlabel = "arm"\ntext = "note"\nkey = "ticket"\n')
    before = shop.post(visit("7", 1, ticket=1) + visit("bob", 2, ticket=7)).rows()
    assert '"ticket", "user"' in shop.erase("7").err
    assert shop.rows() == before
    assert shop.erase("7", "--field", "user").code == 0
    after = shop.rows()
    assert after["c"] == before["c"]
    assert sum(row["trials"] for row in after["e"]) == 1
    assert shop.post(visit("eve", 4, ticket=7)).run()["c"]["events"] == 6


def test_a_short_id_that_no_model_has_a_field_for_is_refused(cli, tmp_path):
    shop = Shop(cli, tmp_path, "shop", "shop.db", MODELS["rate"])
    (tmp_path / "shop.toml").write_text(
        (tmp_path / "shop.toml").read_text().replace(', id = "n"', "")
    )
    shop.post(visit("7", 1)).run()
    assert "--field" in shop.erase("7").err
    assert len(shop.rows()["r"]) == 1


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_waiting_prediction_is_never_sent(shops, place):
    shop, _ = shops(MODELS["keyed"])
    shop.post(visit("ada-1815", 1)).run()
    users = ["bob", "eve"]
    users.insert(place, "ada-1815")
    messages = [Record(u, u, json.dumps({"group": {"user": u}}).encode()) for u in users]
    with closing(Database(shop.store)) as database:
        with database.writing() as connection:
            Outbox(connection, "out").add(messages)
        shop.erase("ada-1815")
        assert shop.tables_with("ada-1815") == []
        with database.writing() as connection:
            outbox = Outbox(connection, "out")
            records, last = outbox.oldest(10)
            outbox.remove_through(last)
            assert ([one.key for one in records], outbox.state().waiting) == (["bob", "eve"], 0)
            assert connection.run("SELECT COUNT(*) FROM changes") == [(0,)]


def test_a_message_that_was_set_aside_is_listed_until_it_is_erased(shops, cli):
    shop, _ = shops(MODELS["keyed"] + '[publish.out]\nurl = "http://127.0.0.1:9/hook"\n')
    users = ["ada-1815", "bob"]
    refused = {Record(u, u, json.dumps({"group": {"user": u}}).encode()): "large" for u in users}
    with closing(Database(shop.store)) as database, database.writing() as connection:
        set_aside(connection, "out", refused, 0)
    assert cli("rejects", "shop.toml", "publish.out", "--output", "-").out.count("group") == 2
    assert shop.erase("ada-1815", "--field", "user").code == 0
    assert shop.tables_with("ada-1815") == []
    assert cli("rejects", "shop.toml", "publish.out", "--output", "-").out.count("group") == 1


def test_it_does_not_pass_over_an_old_experiment_that_the_config_lacks(cli, tmp_path):
    copytree(Path(__file__).parents[1] / "release/stores/format-1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "rates.toml").write_text(f'store = "shop.db"\n{SOURCE}{MODELS["rate"]}')
    unit = "3"
    outcome = cli("erase", "rates.toml", "--unit", unit, "--field", "user")
    assert "Erased. Ids: 1." in outcome.err
    explained = cli("explain", "shop.toml", "shop", "--unit", unit)
    assert "Nothing is stored" in explained.out


def test_posts_are_stored_while_it_searches(shops, monkeypatch):
    shop, _ = shops(EXPERIMENT)
    shop.post(visit("ada-1815", 1) + others(3_000, note="caf\u00e9")).run()
    search, posted = erasure._are_theirs, []

    def search_beside_a_post(*given):
        event = visit("bob", 9_000 + len(posted))[:1]
        thread = threading.Thread(target=lambda: posted.append(shop.post(event)))
        thread.start()
        thread.join(8)
        assert not thread.is_alive()
        return search(*given)

    monkeypatch.setattr(erasure, "_are_theirs", search_beside_a_post)
    assert "Posted events: 2." in shop.erase("ada-1815").err
    assert len(posted) > 2


def test_a_model_that_reads_no_id_keeps_none_of_their_later_rejects(cli, tmp_path):
    rates = '[rates.plain]\nsuccess = "ok"\n[rates.keyed]\nsuccess = "ok"\nkey = "user"\n'
    (tmp_path / "c.toml").write_text(f'sources.s.url = "*.csv"\n{rates}')
    (tmp_path / "1.csv").write_text("user,ok\nuser-gone,yes\nuser-kept,yes\n")
    assert cli("run", "c.toml", "--until-end").code == 0
    assert cli("erase", "c.toml", "--unit", "user-gone").code == 0
    (tmp_path / "2.csv").write_text("User,ok\nuser-gone,maybe\nuser-kept,maybe\n")
    assert cli("run", "c.toml", "--until-end").code == 0
    kept = cli("rejects", "c.toml", "--output", "-").out
    assert ("user-kept" in kept, "user-gone" in kept) == (True, False)
