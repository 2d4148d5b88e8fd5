"""The store's format. A released step is never edited: a change is a further step."""

from collections.abc import Iterator
from uuid import uuid4

from stream_bayes.errors import StoreError
from stream_bayes.store.connection import Connection, Rows
from stream_bayes.store.event_ids import digest_stored_ids

# Format 1 stored no widths. A bucket was 2ᵏ seconds wide, once it was 64 such widths old.
_FORMAT_1_WIDTHS = " ".join(
    f"WHEN bucket & {2**k - 1} = 0 AND bucket < ((second >> {k}) - 64) * {2**k} THEN {2**k}"
    for k in range(36, 0, -1)
)

MIGRATIONS = [
    """
    CREATE TABLE stream_bayes (format BIGINT NOT NULL, id {text} NOT NULL, models BIGINT NOT NULL);
    CREATE TABLE models (
        name {text} PRIMARY KEY, id BIGINT NOT NULL, fingerprint {text} NOT NULL,
        version BIGINT NOT NULL);
    CREATE TABLE positions (
        model BIGINT, part {text}, reached BIGINT NOT NULL, mark {text} NOT NULL,
        newest BIGINT NOT NULL, lag BIGINT NOT NULL, at BIGINT NOT NULL,
        PRIMARY KEY (model, part));
    CREATE TABLE states (
        model BIGINT, space {text}, key {text}, facts {text} NOT NULL, since BIGINT NOT NULL,
        PRIMARY KEY (model, space, key)) {clustered};
    CREATE TABLE counts (
        model BIGINT, tab {text}, key {text}, n BIGINT NOT NULL, total BIGINT NOT NULL,
        PRIMARY KEY (model, tab, key)) {clustered};
    CREATE TABLE history (
        model BIGINT, axis {text}, bucket BIGINT, tab {text}, key {text},
        n BIGINT NOT NULL, total BIGINT NOT NULL,
        PRIMARY KEY (model, axis, bucket, tab, key)) {clustered};
    CREATE TABLE changes (
        model BIGINT, version BIGINT, counts {bytes} NOT NULL, PRIMARY KEY (model, version));
    CREATE TABLE rejects (
        model BIGINT, number BIGINT, part {text} NOT NULL, position BIGINT NOT NULL,
        reason {text} NOT NULL, record {bytes} NOT NULL, at BIGINT NOT NULL,
        PRIMARY KEY (model, number));
    CREATE TABLE inboxes (name {text} PRIMARY KEY, reached BIGINT NOT NULL);
    CREATE TABLE inbox (
        name {text}, position BIGINT, record {bytes} NOT NULL, at BIGINT NOT NULL,
        PRIMARY KEY (name, position));
    CREATE TABLE receipts (
        name {text}, key {text}, digest {text} NOT NULL, at BIGINT NOT NULL,
        PRIMARY KEY (name, key))
    """,
    # With `positions` renamed, a worker of format 1 that is still running can commit nothing.
    f"""
    ALTER TABLE models ADD COLUMN stopped {{text}} NOT NULL DEFAULT '';
    CREATE TABLE watermarks (
        model BIGINT, source {{text}}, newest BIGINT NOT NULL, watermark BIGINT NOT NULL,
        PRIMARY KEY (model, source));
    CREATE TABLE buckets (
        model BIGINT, axis {{text}}, start BIGINT, width BIGINT, tab {{text}}, key {{text}},
        n BIGINT NOT NULL, total BIGINT NOT NULL,
        PRIMARY KEY (model, axis, start, width, tab, key)) {{clustered}};
    INSERT INTO buckets
        SELECT model, axis, bucket, CASE WHEN axis <> 'time' THEN 0 {_FORMAT_1_WIDTHS} ELSE 1 END,
            tab, key, n, total
        FROM history JOIN (
            SELECT model, MAX(newest) / 1000000 AS second FROM positions GROUP BY model
        ) AS progress USING (model);
    DROP TABLE history;
    CREATE INDEX buckets_by_key ON buckets (key, model, tab, axis, start);
    UPDATE positions SET newest = at WHERE newest > at;
    ALTER TABLE positions RENAME TO checkpoints;
    ALTER TABLE models ADD COLUMN generations {{text}} NOT NULL DEFAULT '';
    CREATE TABLE facts (
        model BIGINT, id {{text}}, kind BIGINT, time BIGINT, serial BIGINT,
        detail {{text}} NOT NULL, amount BIGINT NOT NULL, n BIGINT NOT NULL,
        PRIMARY KEY (model, id, kind, time, serial)) {{clustered}};
    CREATE TABLE announced (
        model BIGINT, key {{text}}, state {{text}} NOT NULL, number BIGINT NOT NULL,
        seen BIGINT NOT NULL, PRIMARY KEY (model, key));
    CREATE TABLE announcements (
        number BIGINT PRIMARY KEY, at BIGINT NOT NULL, model {{text}} NOT NULL,
        type {{text}} NOT NULL, message {{bytes}} NOT NULL);
    CREATE TABLE outboxes (
        name {{text}} PRIMARY KEY, added BIGINT NOT NULL, removed BIGINT NOT NULL,
        dropped BIGINT NOT NULL, sender {{text}} NOT NULL, leased_until BIGINT NOT NULL);
    CREATE TABLE outbox (
        name {{text}}, number BIGINT, id {{text}} NOT NULL, key {{text}} NOT NULL,
        body {{bytes}} NOT NULL, PRIMARY KEY (name, number));
    CREATE TABLE event_log (
        model BIGINT, version BIGINT, newest BIGINT NOT NULL, size BIGINT NOT NULL,
        block {{bytes}} NOT NULL, PRIMARY KEY (model, version));
    CREATE TABLE snapshots (
        model BIGINT PRIMARY KEY, revision BIGINT NOT NULL, snapshot {{bytes}} NOT NULL);
    CREATE TABLE unlearned (
        name {{text}}, anchor BIGINT, digest {{text}},
        PRIMARY KEY (name, anchor, digest)) {{clustered}};
    UPDATE counts SET tab = 'calibration', key = '-1\t' || key
        WHERE tab = 'outcomes' AND substr(key, 1, 4) IN ('temp', 'odds');
    ALTER TABLE inbox ADD COLUMN by_write_key BIGINT NOT NULL DEFAULT 0;
    CREATE TABLE erased (digest {{text}} PRIMARY KEY)
    """,
    """
    ALTER TABLE erased ADD COLUMN field {text} NOT NULL DEFAULT '';
    CREATE INDEX erased_by_field ON erased (field);
    ALTER TABLE watermarks ADD COLUMN progress {text} NOT NULL DEFAULT '';
    CREATE TABLE event_ids (
        model BIGINT, high BIGINT, low BIGINT, since BIGINT NOT NULL, content BIGINT NOT NULL,
        PRIMARY KEY (model, high, low)) {clustered}
    """,
]
FORMAT = len(MIGRATIONS)

PRIMARY_KEYS = {
    "models": ("name",),
    "checkpoints": ("model", "part"),
    "facts": ("model", "id", "kind", "time", "serial"),
    "erased": ("digest",),
    "states": ("model", "space", "key"),
    "event_ids": ("model", "high", "low"),
    "counts": ("model", "tab", "key"),
    "buckets": ("model", "axis", "start", "width", "tab", "key"),
    "watermarks": ("model", "source"),
    "changes": ("model", "version"),
    "event_log": ("model", "version"),
    "snapshots": ("model",),
    "unlearned": ("name", "anchor", "digest"),
    "rejects": ("model", "number"),
    "announced": ("model", "key"),
    "announcements": ("number",),
    "outboxes": ("name",),
    "outbox": ("name", "number"),
    "inboxes": ("name",),
    "inbox": ("name", "position"),
    "receipts": ("name", "key"),
}


def migrate(connection: Connection, name: str) -> None:
    """Bring the store to this release's format. One from a newer release is left untouched."""
    if _format(connection, name) == FORMAT:
        return
    connection.begin_migration()
    found = _format(connection, name)  # Another worker may have been quicker.
    for step in MIGRATIONS[found:]:
        for statement in step.format(**connection.types).split(";"):
            connection.run(statement)
    if found in (1, 2):
        digest_stored_ids(connection)
    if not found:
        connection.run("INSERT INTO stream_bayes VALUES (0, ?, 0)", uuid4().hex)
    connection.run("UPDATE stream_bayes SET format = ?", FORMAT)
    connection.commit()


def _format(connection: Connection, name: str) -> int:
    tables = connection.tables()
    if not tables:
        return 0
    if "stream_bayes" not in tables:
        raise StoreError(f"{name} holds another program's tables. Give stream-bayes its own store.")
    found: int = connection.run("SELECT format FROM stream_bayes")[0][0]
    if found > FORMAT:
        raise StoreError(
            f"{name} has format {found}, from a newer release; this one reads up to {FORMAT}. "
            "Upgrade stream-bayes."
        )
    return found


def pages(
    connection: Connection, table: str, columns: str, *prefix: object, size: int = 2_000
) -> Iterator[Rows]:
    """The rows whose key starts with `prefix`, in order. `columns` start with the rest of it."""
    fixed, rest = PRIMARY_KEYS[table][: len(prefix)], PRIMARY_KEYS[table][len(prefix) :]
    order = ", ".join(rest)
    where = " AND ".join(["true", *(f"{column} = ?" for column in fixed)])
    after = f"AND ({order}) > ({', '.join('?' * len(rest))})"
    last: tuple[object, ...] = ()
    while page := connection.run(
        f"""SELECT {columns} FROM {table} WHERE {where} {after if last else ""}
        ORDER BY {order} LIMIT {size}""",
        *prefix,
        *last,
    ):
        yield page
        last = page[-1][: len(rest)]
