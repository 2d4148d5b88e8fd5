"""A seeded stream for all three kinds of model, and what a batch job makes of it."""

import json
import random
from contextlib import closing
from pathlib import Path

import duckdb

from stream_bayes.config import load_config
from stream_bayes.engine.reporter import Reporter
from stream_bayes.models.classifier.replica import ENTRIES
from stream_bayes.store.database import Database

_START = 1_700_000_000
_DAY = 86_400
_WORDS = {
    "billing": ["invoice", "card", "refund", "please", "help"],
    "tech": ["crash", "login", "slow", "please", "help"],
    "sales": ["quote", "seats", "card", "demo", "please"],
}
# No `id`: skipping repeated ids would hide a batch that was counted twice.
_CONFIG = """
store = "{store}"
listen = "{listen}"

[sources.events]
url = "{url}"
time = "time"
kafka = {{ session_timeout_ms = {session_ms}, bootstrap_timeout_ms = {bootstrap_ms} }}

[rates.payments]
where = "event=payment"
success = "status=ok"
by = "provider"

[experiments.shop]
unit = "user"
exposure = "event=view"
variant = "variant"
control = "A"
goals.purchase = {{ when = "event=purchase", within = "3d" }}

[classifiers.routing]
where = "event=ticket"
label = "team"
text = "subject"
category = "plan"
{weights}
"""
_COLUMNS = ["event", "status", "provider", "user", "variant", "team", "subject", "plan"]
_RECOUNT = {
    "payments": """
        SELECT provider, count(*), count(*) FILTER (status = 'ok')
        FROM events WHERE event = 'payment' GROUP BY ALL""",
    "shop": """
        WITH exposed AS (
            SELECT "user", min(variant) AS variant, min(time) AS since FROM (
                FROM events WHERE event = 'view' QUALIFY time = min(time) OVER (PARTITION BY "user")
            ) GROUP BY ALL HAVING count(DISTINCT variant) = 1)
        SELECT variant, count(*), count(*) FILTER (EXISTS (
            FROM events WHERE event = 'purchase' AND events."user" = exposed."user"
            AND time BETWEEN since AND since + 3 * 86400))
        FROM exposed GROUP BY ALL""",
    "routing": """
        SELECT team, sum(count(*)) OVER (), count(*)
        FROM events WHERE event = 'ticket' GROUP BY team""",
    "events": """
        SELECT count(*) FILTER (event = 'payment'), count(*) FILTER (event IN ('view', 'purchase')),
            count(*) FILTER (event = 'ticket')
        FROM events""",
    "values": """
        SELECT value, team, count(*) FROM (
            SELECT team, unnest(list_distinct(string_split(subject, ' '))) AS value FROM events
            UNION ALL SELECT team, plan FROM events)
        WHERE team IS NOT NULL GROUP BY team, value""",
}


class Workload:
    """Makes events, and keeps them in a file to recount."""

    def __init__(self, folder: Path, seed=0):
        self._random, self.made = random.Random(seed), 0
        self._file = folder / "events.jsonl"

    def events(self, count):
        events = [self._event(self.made + place) for place in range(count)]
        with self._file.open("a") as file:
            file.writelines(f"{json.dumps(event)}\n" for event in events)
        self.made += count
        return events

    def recount(self):
        columns = dict.fromkeys(_COLUMNS, "VARCHAR") | {"time": "BIGINT"}
        with duckdb.connect() as duck:
            duck.execute(
                f"CREATE TABLE events AS FROM read_json(?, columns = {columns})", [str(self._file)]
            )
            return {name: sorted(duck.sql(query).fetchall()) for name, query in _RECOUNT.items()}

    def _event(self, number):
        draw = self._random
        # A user's events lie near each other in the stream, in any order and on any partition.
        user = number // 8 + draw.randrange(100)
        kind = draw.choice(["payment", "view", "purchase", "ticket"])
        event = {"event": kind, "time": _START + draw.randrange(10 * _DAY), "user": f"u{user}"}
        if kind == "payment":
            event |= {"provider": draw.choice("xyz"), "status": draw.choice(["ok", "ok", "no"])}
        elif kind == "view":
            event["variant"] = "AB"[(user + (draw.random() < 0.03)) % 2]
        elif kind == "ticket":
            team = draw.choice(list(_WORDS))
            subject = " ".join(draw.choices(_WORDS[team], k=3))
            event |= {"team": team, "subject": subject, "plan": draw.choice(["free", "pro"])}
        return event


def write_config(
    path, url, store, *, listen="", session_ms=2_000, bootstrap_ms=20_000, weighted=False
):
    """Workers take turns to learn a weighted classifier, and learn any other side by side."""
    settings = {"listen": listen, "session_ms": session_ms, "bootstrap_ms": bootstrap_ms}
    settings["weights"] = "" if weighted else "weighted = false"
    path.write_text(_CONFIG.format(url=url, store=store, **settings))
    return path


def counted(config_path):
    """What the store holds, in the shape of a recount."""
    config = load_config(config_path)
    with closing(Database(config.store)) as database:
        models = Reporter(config, database, following=False).report().models
        with database.reading() as connection:
            entries = connection.run("SELECT key, n FROM counts WHERE tab = ?", ENTRIES)
    names = {"payments": "provider", "shop": "variant", "routing": "class"}
    counts = {
        model: sorted((row.group[name], row.trials, row.successes) for row in models[model].rows)
        for model, name in names.items()
    }
    counts["values"] = sorted((*key.split("\t")[1:], n) for key, n in entries)
    return counts | {"events": [tuple(models[model].events for model in names)]}
