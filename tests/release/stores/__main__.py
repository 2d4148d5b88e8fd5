"""Writes the current format's fixture: a store, its config and events, and what it reported."""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from shutil import copy

from stream_bayes.store.database import Database
from stream_bayes.store.inbox import Inbox, Post
from stream_bayes.store.outbox import Outbox, Record
from stream_bayes.store.schema import FORMAT

CONFIG = """\
[sources.file]
url = "events.jsonl"
time = "time"
id = "id"

[sources.posts]
url = "http"

[rates.paid]
source = "file"
where = "event=payment"
success = "ok"
by = ["provider", "plan"]

[rates.paid_last_day]
source = "file"
where = "event=payment"
success = "ok"
window = "1d"

[rates.posted]
source = "posts"
success = "ok"

[experiments.shop]
source = "file"
unit = "user"
exposure = "event=view"
experiment = "test"
variant = "variant"
control = "A"
by = "plan"
goals.order = { when = "event=order", within = "2d" }
goals.refund = { when = "event=refund", better = "lower" }

[experiments.uneven]
source = "file"
unit = "user"
exposure = "event=view"
variant = "variant"
control = "A"
split = "A=95,B=5"
goals.order = "event=order"

[classifiers.routing]
source = "file"
where = "event=ticket"
key = "ticket"
label = "team"
text = "subject"
category = "plan"
number = "seats"
pairs = true

[classifiers.weighted]
source = "file"
where = "event=ticket"
key = "ticket"
label = "team"
text = "subject"
number = "seats"
forgetting = true

[classifiers.undone]
source = "file"
where = "event=payment"
label = "plan"
category = "provider"
"""
WORDS = {"billing": ["invoice", "card", "发票", "42"], "tech": ["crash", "login", "card", "!"]}


def events(draw, count):
    """Keys come from small pools, so later events meet the state that earlier ones left."""
    for _ in range(count):
        kind = draw.choice(["payment", "view", "order", "refund", "ticket", "ticket"])
        user, plan = draw.randrange(60), draw.choice(["free", "pro"])
        event = {"id": draw.randrange(4_000), "time": 1_700_000_000 + draw.randrange(500_000)}
        event |= {"event": kind, "user": user, "plan": plan}
        if kind == "payment":
            event |= {"provider": draw.choice(["a/b", "c\td", None])}
            event |= {"ok": draw.choice([True, True, False, "maybe"])}
        elif kind == "view":
            event |= {
                "test": draw.choice("xy"),
                "variant": "AB"[(user + (draw.random() < 0.1)) % 2],
            }
        elif kind == "ticket":
            team = draw.choice(list(WORDS))
            features = {"subject": " ".join(draw.sample(WORDS[team], 2)), "seats": user}
            event |= {"ticket": draw.randrange(80)}
            event |= draw.choice([features, {"team": team, "plan": None}])
        yield json.dumps(event) + "\n"


def write(folder):
    def product(*arguments):
        command = [sys.executable, "-m", "stream_bayes", *arguments]
        return subprocess.check_output(command, cwd=scratch)

    def post(key):
        with closing(Database(str(scratch / "shop.db"))) as database:
            records = [b'{"ok": true}', b'{"ok": false}', b'{"ok": 1}']
            now = time.time_ns() // 1_000
            assert Inbox(database).post([Post("posts", records, key)], now) == [True]

    draw = random.Random(0)
    folder.mkdir()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "shop.toml").write_text(CONFIG)
        (scratch / "events.jsonl").write_text("".join(events(draw, 400)))
        post("counted")
        product("run", "shop.toml", "--until-end")
        product("erase", "shop.toml", "--unit", "someone")
        product("unlearn", "shop.toml", "undone", "--label", "pro")
        post("waiting")
        with closing(Database(str(scratch / "shop.db"))) as database, database.writing() as store:
            Outbox(store, "oncall").add([Record("msg_1", "key", b'{"text": "It waits."}')])
        (folder / "report.json").write_bytes(product("show", "shop.toml", "--json"))
        product("backup", "shop.toml", folder / "shop.db")
        for file in ("shop.toml", "events.jsonl"):
            copy(scratch / file, folder)
    (folder / "later.jsonl").write_text("".join(events(draw, 200)))


write(Path(__file__).resolve().with_name(f"format-{FORMAT}"))
