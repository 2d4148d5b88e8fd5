from contextlib import closing

from stream_bayes.store import facts
from stream_bayes.store.database import Database


def test_postgresql_finds_facts_by_id_before_it_has_analysed_them(postgres_url):
    with closing(Database(postgres_url)) as database, database.writing() as connection:
        connection.run(
            "INSERT INTO facts SELECT 1, n::text, 0, 0, 0, '', 0, 1 FROM generate_series(1, 9000) n"
        )
        ids = [str(n) for n in range(5_000)]
        plan = connection.each(f"EXPLAIN {facts._READ_ID_BY_ID}", [ids], 1, 0, 2**62)
    assert any("Index Cond" in line and "(id = " in line for (line,) in plan), plan
