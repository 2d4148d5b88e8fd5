"""A seeded shop, and what a batch query over its events says of every person."""

import random

import duckdb
import polars as pl

from stream_bayes import Experiment

START, HOUR = 1_700_000_000, 3600
GOALS = {
    "bought": {"when": "event=order", "within": "20h"},
    "ever": "event=order",
    "later": {"when": "event=view", "after": "5h", "within": "30h"},
    "views": {"when": "event=view", "count": True, "adjust": "10h"},
    "revenue": {"when": "event=order", "sum": "total", "cap": 70, "within": "20h", "adjust": "10h"},
    "basket": {"when": "event=order", "sum": "total", "per": "event=order"},
    "funnel": {"steps": ["event=view", "event=add", "event=order"], "within": "40h"},
    "carts": {"when": "event=order", "sum": "total", "once_per": "cart"},
    "twice": {"steps": ["event=add", "event=add"], "within": "9h"},
}
SETTINGS = {
    "unit": "user",
    "anonymous": "device",
    "exclude": "staff",
    "exposure": "event=saw",
    "experiment": "test",
    "variant": "variant",
    "control": "A",
}
_TEXTS = dict.fromkeys(["id", "event", "user", "device", "test", "variant", "cart"], pl.String)
_QUERY = """
    WITH events AS (SELECT DISTINCT * FROM given),
    links AS (FROM events WHERE "user" <> device),
    owners AS (
        SELECT device AS id, first("user" ORDER BY t, "user") AS login, min(t) AS since FROM links
        WHERE device NOT IN (SELECT "user" FROM links) GROUP BY 1),
    owned AS (
        SELECT events.*, coalesce(login, "user", device) AS person, coalesce(since, 0) AS joined
        FROM events LEFT JOIN owners ON owners.id = coalesce("user", device)),
    exposed AS (
        SELECT person, test, min(variant) AS variant, min(t) AS t0, min(joined) AS j0 FROM (
            FROM owned WHERE event = 'saw' QUALIFY t = min(t) OVER (PARTITION BY person, test))
        WHERE person NOT IN (SELECT person FROM owned WHERE staff)
        GROUP BY ALL HAVING count(DISTINCT variant) = 1),
    own AS (
        SELECT e.*, o.event, (o.t - t0) / 3600 AS h, o.total::DECIMAL(30, 6) AS total,
            joined = j0 OR greatest(joined, j0) <= t0 AS known,
            cart IS NULL OR 1 = row_number() OVER (
                PARTITION BY person, e.test, event, cart ORDER BY t, total IS NULL, total) AS once
        FROM exposed e JOIN owned o USING (person)),
    funnels AS (
        SELECT DISTINCT person, test
        FROM own a JOIN own b USING (person, test) JOIN own c USING (person, test)
        WHERE (a.event, b.event, c.event) = ('view', 'add', 'order')
            AND 0 <= a.h AND a.h <= b.h AND b.h <= c.h AND c.h <= 40)
    SELECT person AS unit, test AS experiment, variant,
        bool_or(event = 'order' AND h BETWEEN 0 AND 20)::INT AS bought,
        bool_or(event = 'order' AND h >= 0)::INT AS ever,
        bool_or(event = 'view' AND h BETWEEN 5 AND 30)::INT AS later,
        count(*) FILTER (event = 'view' AND h >= 0) AS views,
        count(*) FILTER (known AND event = 'view' AND h >= -10 AND h < 0) AS views_before,
        least(70, coalesce(sum(total) FILTER (event = 'order' AND h BETWEEN 0 AND 20), 0))::DOUBLE
            AS revenue,
        least(70, coalesce(sum(total) FILTER (known AND event = 'order' AND h >= -10 AND h < 0), 0))
            ::DOUBLE AS revenue_before,
        coalesce(sum(total) FILTER (event = 'order' AND h >= 0), 0)::DOUBLE AS basket,
        count(*) FILTER (event = 'order' AND h >= 0) AS basket_per,
        coalesce(sum(total) FILTER (once AND event = 'order' AND h >= 0), 0)::DOUBLE AS carts,
        (count(*) FILTER (event = 'add' AND h BETWEEN 0 AND 9) > 1)::INT AS twice,
        ((person, test) IN (SELECT (person, test) FROM funnels))::INT AS funnel
    FROM own GROUP BY person, test, variant ORDER BY 1, 2
"""


def shop(**changes):
    return Experiment(**SETTINGS | {"goals": GOALS} | changes)


def stream(seed, users=40, events=900):
    """With logins, shared devices, ids of both sorts, staff, crossovers and repeats, shuffled."""
    chance, made = random.Random(seed), []
    for number in range(events):
        user = chance.randrange(users)
        device = f"d{chance.choice([user] * 30 + [user // 2, user + users])}"
        kind = chance.choice(["saw", "view", "view", "add", "order"])
        made.append(
            {
                "id": str(number),
                "t": START + chance.randrange(60) * HOUR,
                "event": kind,
                "user": f"u{user}" if chance.random() < 0.1 * (user % 5) else None,
                "device": f"u{user // 3}" if chance.random() < 0.003 else device,
                "test": (test := chance.choice("xy")),
                "variant": "AB"[(user // (1 + (test == "y")) + (chance.random() < 0.02)) % 2],
                "total": chance.choice([None, 0.1, 0.2, -0.3, 19.99, 55.5]),
                "cart": [None, "c1", "c\t2"][number % 3],
                "staff": chance.random() < 0.002,
            }
        )
    made += chance.sample(made, events // 10)
    chance.shuffle(made)
    return made


def people(events):
    """A row for each person who counts in an experiment."""
    database = duckdb.connect()
    schema = _TEXTS | {"t": pl.Int64, "total": pl.Float64, "staff": pl.Boolean}
    database.register("given", pl.DataFrame(events, schema=schema))
    found = database.execute(_QUERY)
    return pl.DataFrame(found.fetchall(), [column[0] for column in found.description], orient="row")


def summarize_after(monkeypatch, facts, modules=("people", "outcomes")):
    """For "outcomes" alone, there are no more summaries, but the same twins as with them."""
    for module in modules:
        monkeypatch.setattr(f"stream_bayes.models.experiment.{module}.LONGEST_READ", facts)
