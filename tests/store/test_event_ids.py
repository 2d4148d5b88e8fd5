"""Event ids as digests: each is new once, on both databases and after an upgrade."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from struct import unpack

import polars as pl
import pytest
from xxhash import xxh3_128_digest

from stream_bayes.store import event_ids, schema
from stream_bayes.store.database import Database
from stream_bayes.store.event_ids import FIRST_DIGEST, EventIds, digests_of

SECOND = 1_000_000


def test_a_digest_is_part_of_the_format():
    right = unpack("<qq", xxh3_128_digest("shop\0é 1".encode()))
    assert digests_of("shop", pl.Series(["é 1"])).rows() == [right]


def test_it_acts_as_a_dict_even_where_half_of_a_digest_is_shared(store_url):
    chance, known = random.Random(1), {}
    with closing(Database(store_url)) as database, database.writing() as connection:
        ids = EventIds(connection, 1)
        for _ in range(60):
            pairs = [(chance.randint(-3, 3), chance.randint(-3, 3)) for _ in range(12)]
            times = [chance.randint(-5, 5) * SECOND for _ in pairs]
            digests = pl.DataFrame(pairs, ["high", "low"], orient="row")
            if chance.random() < 0.4:
                ids.forget(digests, times[0])
                for pair in set(pairs).intersection(known):
                    if known[pair][0] < times[0]:
                        del known[pair]
            else:
                new, differing, contents = [], 0, [chance.randint(-1, 1) for _ in pairs]
                for pair, time, content in zip(pairs, times, contents, strict=True):
                    new.append(pair not in known)
                    differing += known.setdefault(pair, (time, content))[1] not in (0, content)
                found = ids.add(digests, pl.Series(times), pl.Series(contents))
                assert (found[0].to_list(), found[1]) == (new, differing)
            old = sorted(pair for pair, (time, _) in known.items() if time < 2 * SECOND)
            assert ids.older_than(2 * SECOND, FIRST_DIGEST).rows() == old


def test_of_workers_that_race_one_finds_an_id_new(postgres_url):
    def add(seed):
        ids = pl.int_range(3_000, eager=True).cast(pl.String).shuffle(seed)
        with closing(Database(postgres_url)) as database, database.writing() as connection:
            return EventIds(connection, 1).add(digests_of("s", ids), 0)[0].sum()

    with ThreadPoolExecutor() as workers:
        assert sum(workers.map(add, range(4))) == 3_000


@pytest.mark.parametrize("format_", [1, 2])
def test_whole_ids_are_migrated_with_their_sources_and_times(store_url, monkeypatch, format_):
    monkeypatch.setattr(event_ids, "_IDS_PER_PAGE", 1)
    names = pl.Series([f"é{n}" for n in range(25)])
    with monkeypatch.context() as release:
        release.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:format_])
        release.setattr(schema, "FORMAT", format_)
        with closing(Database(store_url)) as old, old.writing() as connection:
            rows = [("ids:a", name, "seen", n * SECOND) for n, name in enumerate(names)]
            rows += [("ids:b", "é0", "seen", 99), ("ids:b", "é1", "", 0), ("keys", "k", "f", 0)]
            for row in rows:
                connection.run("INSERT INTO states VALUES (1, ?, ?, ?, ?)", *row)
    with closing(Database(store_url)) as database, database.writing() as connection:
        ids = EventIds(connection, 1)
        assert connection.run("SELECT key FROM states") == [("k",)]
        assert ids.add(digests_of("b", names[:2]), 99)[0].to_list() == [False, True]
        ids.forget_ids({"b": names.to_list()})
        ids.forget(digests_of("a", names), before=10 * SECOND)
        assert ids.add(digests_of("a", names), 0)[0].to_list() == [True] * 10 + [False] * 15
