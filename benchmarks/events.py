"""Seeded events, a thousand to the second, and the counts that they must give."""

from datetime import datetime

import msgspec
import numpy as np
import polars as pl

_START = datetime(2025, 1, 1)
_VARIANTS = pl.Series(["control", "treatment"])
_RATE = 0.05
_CHUNK = 100_000


def trials(count, *, groups=20, milliseconds_apart=1):
    """Events of about 125 bytes that each say whether they converted."""
    random = np.random.default_rng(1)
    group = random.integers(groups, size=count)
    return pl.DataFrame({"number": group // 2}).select(
        timestamp=_times(count, milliseconds_apart),
        user=_user_ids(random.integers(1_000_000, size=count)),
        experiment=pl.format("checkout-{}", "number"),
        variant=_VARIANTS[group % 2],
        converted=pl.Series(random.random(count) < _RATE),
    )


def rate_counts(events):
    sums = events.group_by("experiment", "variant").agg(pl.col("converted").sum(), pl.len())
    return {f"{experiment}/{variant}": [k, n] for experiment, variant, k, n in sums.iter_rows()}


def visits(users):
    """An exposure of every user, and half as many further exposures and purchases, shuffled."""
    random = np.random.default_rng(2)
    further = users // 2
    order = random.permutation(users + further)
    user = np.concatenate([np.arange(users), random.integers(users, size=further)])[order]
    bought = pl.Series(order >= users + further // 2)
    return pl.select(
        timestamp=_times(len(user), 1),
        user=_user_ids(user),
        event=pl.when(bought).then(pl.lit("purchase")).otherwise(pl.lit("exposure")),
        experiment=pl.when(~bought).then(pl.lit("checkout")),
        variant=pl.when(~bought).then(_VARIANTS[user % 2]),
    )


def user_counts(events):
    """Users who bought at or after their first exposure, and all users."""
    time, exposed = pl.col("timestamp"), pl.col("event") == "exposure"
    first = events.filter(exposed).group_by("user", "experiment", "variant").agg(time.min())
    last = events.filter(~exposed).group_by("user").agg(bought=time.max())
    users = first.join(last, on="user", how="left")
    return rate_counts(users.with_columns(converted=pl.col("bought") >= time))


def json_lines(events):
    for chunk in events.iter_slices(_CHUNK):
        yield from stamped(chunk).write_ndjson().encode().splitlines()


def spoiled(events, every):
    """Lines of which one in `every` is cut short or lacks its outcome, and the sound events."""
    lines = list(json_lines(events))
    lines[:: 2 * every] = [line[:60] for line in lines[:: 2 * every]]
    lines[every :: 2 * every] = [
        msgspec.json.encode(msgspec.json.decode(line) | {"converted": None})
        for line in lines[every :: 2 * every]
    ]
    return lines, events.filter(pl.int_range(pl.len()) % every > 0)


def write_json_lines(events, path):
    with path.open("wb") as file:
        for chunk in events.iter_slices(_CHUNK):
            stamped(chunk).write_ndjson(file)
    return path


def timed(events):
    return events.with_columns(timestamp=_times(len(events), 1))


def _times(count, milliseconds_apart):
    moments = np.datetime64(_START, "ms") + np.arange(count) * milliseconds_apart
    return pl.Series(moments)


def stamped(events):
    return events.with_columns(pl.col("timestamp").dt.strftime("%FT%T%.3fZ"))


def _user_ids(numbers):
    """Ids in no order, as real ones are, which is the hard case for an index."""
    scattered = numbers * 2_654_435_761 % 2**32
    return "u" + pl.Series(scattered).cast(pl.String).str.zfill(10)
