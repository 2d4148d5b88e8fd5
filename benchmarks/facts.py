"""What an experiment's facts cost: a recount, rates beside it, logins, and one active user."""

import numpy as np
import polars as pl

from benchmarks import events
from benchmarks.figures import figure, heading
from benchmarks.stores import read_into, stores
from benchmarks.systems import EXPERIMENT, Work

[(_NAME, _PLAIN)] = EXPERIMENT.items()
_BOUGHT = "event=purchase"
_QUANTILE = {"goals.bought.quantile": 0.95, "goals.bought.of": "total"}
_RICH = {key: value for key, value in _PLAIN.items() if key != "goal"} | {
    "anonymous": "device",
    "goals.bought": _BOUGHT,
    "goals.orders.when": _BOUGHT,
    "goals.orders.count": True,
    "goals.revenue.when": _BOUGHT,
    "goals.revenue.sum": "total",
    "goals.revenue.adjust": "7d",
    "goals.basket.when": _BOUGHT,
    "goals.basket.sum": "total",
    "goals.basket.per": _BOUGHT,
    "goals.funnel.steps": ["event=login", _BOUGHT],
}


def run(bench):
    new_store = stores(bench)["SQLite"]

    def seconds(*runs):
        """Of these runs, one after another on one store."""
        with new_store() as store:
            return [read_into(bench, store, *one).seconds for one in runs]

    def work_of(frame, counted=None):
        counts = events.user_counts(frame if counted is None else counted)
        return Work(bench.enter_context(bench.file(frame)), len(frame), counts)

    users, rounds = bench.size(1_000_000), range(bench.rounds)
    heading(f"An experiment with {users:,} users")
    plain = work_of(visits := events.visits(users))
    linked = work_of(_with_logins(visits), visits)
    changed = {_NAME: _PLAIN | {"within": "30d"}}
    both = [seconds((plain, EXPERIMENT), (plain, changed)) for _ in rounds]
    reads = [read for read, _ in both]
    figure("One yes/no goal, events per CPU-second", [plain.events / read for read in reads])
    figure("A recount, CPU seconds", [recount for _, recount in both])
    figure("A recount ÷ reading", [recount / read for read, recount in both], "at most", 0.5)
    for setting, (rate, counts) in _rates_of(visits).items():
        work, model = plain._replace(counts=counts), {"rates.rate": rate}
        pairs = [[seconds(one)[0] for one in ((plain, EXPERIMENT), (work, model))] for _ in rounds]
        ratios = [experiment / own for experiment, own in pairs]
        figure(f"A rate with `{setting}`, speed ÷ the experiment's", ratios, "at least", 1)
    speeds = [linked.events / seconds((linked, {_NAME: _RICH}, "bought"))[0] for _ in rounds]
    figure("Logins and five goals, events per CPU-second", speeds)
    shares = [speed * read / plain.events for speed, read in zip(speeds, reads, strict=True)]
    figure("That ÷ one yes/no goal", shares, "at least", 0.5)

    single = {key: value for key, value in _RICH.items() if not key.startswith("goals.")}
    models = [
        {_NAME: single | {"goals.bought.when": _BOUGHT} | own}
        for own in ({"goals.bought.sum": "total"}, _QUANTILE)
    ]
    pairs = [[seconds((linked, model, "bought"))[0] for model in models] for _ in rounds]
    figure("A quantile goal, speed ÷ a sum's", [one / own for one, own in pairs], "at least", 0.5)

    heading(f"One user with {users:,} events")
    few, many = (work_of(_one_user(count)) for count in (users // 4, users))
    pairs = [[seconds((work, EXPERIMENT))[0] for work in (few, many)] for _ in rounds]
    figure("Events per CPU-second", [many.events / more for _, more in pairs])
    figure("Time ÷ that of a quarter", [more / less for less, more in pairs], "at most", 4.5)


def _rates_of(visits):
    """The settings of each, and what it must count."""
    unit = {key: _PLAIN[key] for key in ("unit", "exposure")} | {"by": ["experiment", "variant"]}
    latest = visits.sort("timestamp", "event").unique("user", keep="last")["event"]
    states = {event: [n * (event == "purchase"), n] for event, n in latest.value_counts().rows()}
    return {
        "unit": (unit | {"success": _BOUGHT}, events.user_counts(visits)),
        "key": ({"key": "user", "success": _BOUGHT, "by": "event"}, states),
    }


def _with_logins(visits):
    """Everyone is exposed on a device. Those who buy, a fifth, sign in there first."""
    user, bought = pl.col("user"), pl.col("event") == "purchase"
    totals = pl.Series(np.random.default_rng(3).integers(500, 20_000, len(visits)) / 100)
    own = visits.with_columns(
        user=pl.when(bought).then(user), device="d" + user, total=pl.when(bought).then(totals)
    )
    logins = own.filter(bought).unique("user", keep="first", maintain_order=True)
    logins = logins.with_columns(event=pl.lit("login"), total=pl.lit(None, pl.Float64))
    return pl.concat([logins, own]).sort("timestamp", maintain_order=True)


def _one_user(count):
    first = events.visits(2).filter(event="exposure").head(1)
    purchase = first.with_columns(event=pl.lit("purchase"))
    return events.timed(pl.concat([first, purchase[np.zeros(count - 1, int)]]))
