"""A large batch is summed before it has keys, and must store what a small one would."""

import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from stream_bayes import Rate, Updater
from stream_bayes.models.rate import operator

_random = np.random.default_rng(0)
EVENTS = pl.DataFrame(
    {
        "t": (_random.integers(-40, 40, 2_000) * 250).astype("datetime64[ms]"),
        "time": _random.choice(["a", "b\tc", ""], 2_000),
        "n": _random.integers(1, 3, 2_000),
        "ok": _random.integers(2, size=2_000),
    }
)


@pytest.mark.parametrize(
    "model",
    [Rate(success="ok"), Rate(success="ok", by=["time", "n"]), Rate(trials="n", successes="ok")],
)
def test_the_buckets_are_the_same(tmp_path, monkeypatch, model):
    def buckets(worth_summing):
        monkeypatch.setattr(operator, "_WORTH_SUMMING", worth_summing)
        store = str(tmp_path / f"{worth_summing}.db")
        with Updater({"r": model}, time="t", store=store) as updater:
            updater.update(EVENTS)
        with closing(sqlite3.connect(store)) as connection:
            return sorted(connection.execute("SELECT start, width, key, n, total FROM buckets"))

    assert len(each := buckets(10**9)) >= 40
    assert buckets(1) == each
