"""Going through a table in the order of its primary key, in bounded memory."""

from collections.abc import Iterator

from stream_bayes.store.connection import Connection, Rows
from stream_bayes.store.schema import PRIMARY_KEYS


def pages(
    connection: Connection, table: str, columns: str, *prefix: object, size: int = 2_000
) -> Iterator[Rows]:
    """The rows whose key starts with `prefix`. `columns` must start with the rest of the key."""
    fixed, rest = PRIMARY_KEYS[table][: len(prefix)], PRIMARY_KEYS[table][len(prefix) :]
    order = ", ".join(rest)
    where = " AND ".join(["true", *(f"{column} = ?" for column in fixed)])
    after = f"AND ({order}) > ({', '.join('?' * len(rest))})"
    last: tuple[object, ...] = ()
    while page := connection.run(
        f"""SELECT {columns} FROM {table} WHERE {where} {after if last else ""}
        ORDER BY {order} LIMIT {size}""",
        *(*prefix, *last),
    ):
        yield page
        last = page[-1][: len(rest)]
