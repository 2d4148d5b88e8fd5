"""A shop's log of many A/B tests, and the ways in which tracking breaks it.

Beside what is logged, a row has its true `arm`, when it `arrives`, and two lots between 0 and 1,
by which a fault picks events or whole users.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

START, DAYS, USERS = datetime(2025, 3, 3), 14, 2_000
ORDER = {"when": "event=order", "within": "2d"}
GOALS = {
    "order": ORDER,
    "revenue": ORDER | {"sum": "total"},
    "refund": {"when": "event=refund", "within": "4d", "better": "lower"},
}
_WEEK = np.array([1, 1, 1, 1, 0.9, 1.3, 1.4])
_MILD = 0.02

EVENT, TIME, TOTAL, USER, VARIANT = map(pl.col, ("event", "time", "total", "user", "variant"))
IS_ORDER, IS_VIEW, IS_REFUND = (name == EVENT for name in ("order", "view", "refund"))
IS_BUYER = IS_ORDER.any().over("user")
EXPOSED, ARRIVES = pl.col("exposed"), pl.col("arrives")


def day(number):
    return START + timedelta(days=number)


def shop(seed, tests, lift=0.0):
    """A fifth of those who view the checkout order, mostly within the hour, and some again."""
    random, n = np.random.default_rng(seed), tests * USERS
    traffic = np.resize(_WEEK, DAYS)
    days = random.choice(DAYS, n, p=traffic / traffic.sum()) + random.beta(4, 2.5, n)
    is_b, is_phone = random.random(n) < 0.5, random.random(n) < 0.6
    users = pl.DataFrame(
        {
            "test": np.arange(n) // USERS,
            "user": np.arange(n),
            "arm": np.where(is_b, "B", "A"),
            "device": np.where(is_phone, "phone", "desktop"),
            "exposed": np.datetime64(START, "us") + _span(days),
            "user_lot": random.random(n),
        }
    )
    chance = np.where(is_phone, 0.16, 0.26) * (1 + lift * is_b)
    buyers = np.flatnonzero(random.random(n) < chance)
    again = random.random(len(buyers)) < 0.2
    delay = random.lognormal(np.log(20 / 1440), 1.6, len(buyers))
    delay = np.append(delay, delay[again] + random.exponential(1, again.sum()))
    buyers = np.append(buyers, buyers[again])
    total = random.lognormal(3.6, 0.7, len(buyers)).round(2)
    back = random.random(len(buyers)) < 0.08

    def events(name, who, delay, **values):
        time = users["exposed"].to_numpy()[who] + _span(delay)
        values |= {"time": time, "arrives": time, "lot": random.random(len(who))}
        return users[who].with_columns(*map(pl.Series, values, values.values()), event=pl.lit(name))

    log = [
        events("view", np.arange(n), 0).with_columns(variant="arm"),
        events("order", buyers, delay, total=total, order=np.arange(len(buyers))),
        events("refund", buyers[back], delay[back] + random.exponential(1.5, back.sum())),
    ]
    log = pl.concat(log, how="diagonal").with_row_index("message")
    return log.with_columns(pl.col("message", "user").cast(pl.String))


def _span(days):
    return (np.asarray(days) * 86_400).astype("timedelta64[s]")


class Fault(NamedTuple):
    name: str
    put: Callable[[pl.DataFrame, pl.Expr], pl.DataFrame]
    """Gives the log with the fault in those rows that are hit."""
    share: float = 1.0
    by: str = "user_lot"
    settings: dict = {}  # noqa: RUF012
    """The model's, where they are not the usual ones."""
    can_be_mild: bool = True
    lift: float = 0.0
    wrong: tuple[str, ...] = ("ship", "roll_back")

    def into(self, log, arms, share=None):
        return self.put(log, pl.col("arm").is_in(arms) & (pl.col(self.by) < (share or self.share)))


def mildly_dirty(log, seed):
    """Every fault that can be mild, each in its own 2% of both arms."""
    random = np.random.default_rng(seed)
    for fault in FAULTS:
        if fault.can_be_mild:
            lots = (pl.col("lot", "user_lot") + random.random()) % 1
            log = fault.into(log.with_columns(lots), ["A", "B"], _MILD)
    return log


def changed(rows, **values):
    def put(log, hit):
        chosen = pl.when(hit & rows)
        return log.with_columns(
            chosen.then(new).otherwise(name if name in log else None).alias(name)
            for name, new in values.items()
        )

    return put


def lost(rows):
    return lambda log, hit: log.filter(~(hit & rows))


def copied(rows, **values):
    """The copies have message ids of their own, unless `values` says otherwise."""

    def put(log, hit):
        own = {"message": pl.col("message") + f"+{len(log)}"}
        return pl.concat([log, log.filter(hit & rows).with_columns(**own | values)], how="diagonal")

    return put


def together(*steps):
    def put(log, hit):
        for step in steps:
            log = step(log, hit)
        return log

    return put


def everywhere(step):
    """What is so in both arms, whichever has the fault."""
    return lambda log, _: step(log, pl.lit(True))


def at(time):
    return {"time": time, "arrives": time}


def later(**span):
    return at(TIME + timedelta(**span))


def after_exposure(first, last):
    """At any time between these days."""
    seconds = (first + (last - first) * pl.col("lot")) * 86_400
    return at(EXPOSED + pl.duration(seconds=seconds.cast(pl.Int64)))


def _signing_in(log, hit):
    """Half of the buyers ordered last week too. Twice as many of those hit sign in."""
    lot = pl.col("user_lot")
    signs_in = IS_VIEW & (lot < pl.when(hit).then(0.9).otherwise(0.45))
    past = log.filter(IS_ORDER, pl.col("lot") < 0.5).with_columns(**later(days=-7))
    login = log.filter(signs_in).with_columns(event=pl.lit("login"), variant=None, visitor=USER)
    visits = log.with_columns(visitor=USER, user=None)
    return pl.concat([past, login.with_columns(**later(seconds=30)), visits], how="diagonal")


def _ramp(log, _):
    """B has a fifth of the users in the first week, and half from then on."""
    is_moved = (pl.col("arm") == "B") & (day(7) > EXPOSED) & (pl.col("user_lot") < 0.6)
    return changed(IS_VIEW, variant=pl.lit("A"))(log, is_moved)


_OTHER_ARM = pl.col("arm").replace({"A": "B", "B": "A"})
_TOTAL_AS_TEXT = TOTAL.cast(pl.String)
_BY_REVENUE = {"primary": "revenue"}
_NO_WITHIN = {"goals": {"order": "event=order"}}
_ONCE = _BY_REVENUE | {"goals": GOALS | {"revenue": GOALS["revenue"] | {"once_per": "order"}}}
_PHASES = {
    "phases": [{"start": day(0), "split": "A=80,B=20"}, {"start": day(7), "split": "A=1,B=1"}]
}
_JOINS_LATE = {
    "phases": [{"start": day(0), "split": "A=1,C=1"}, {"start": day(7), "split": "A=1,B=1"}]
}
_BUSIER_WEEK = everywhere(lost(~IS_VIEW & (day(7) > EXPOSED) & (pl.col("lot") < 0.6)))
_SOONER = together(
    everywhere(changed(IS_ORDER, **after_exposure(5, 12))),
    changed(IS_ORDER, **after_exposure(0, 5)),
)
_ONLY_SEVERE = {"can_be_mild": False}

FAULTS = [
    # Amounts
    Fault(
        "30% of totals read `$49.99`",
        changed(IS_ORDER, total="$" + _TOTAL_AS_TEXT),
        0.3,
        "lot",
    ),
    Fault(
        "30% of values are blank, where lower is better",
        changed(IS_ORDER, total=None),
        0.3,
        "lot",
        {"goals": {"cost": GOALS["revenue"] | {"better": "lower"}}},
    ),
    Fault(
        "Half of the totals read `NaN`",
        changed(IS_ORDER, total=pl.lit("NaN")),
        0.5,
        "lot",
        _BY_REVENUE,
    ),
    Fault(
        "A release leaves the total out from day 4",
        changed(IS_ORDER & (day(4) < TIME), total=None),
        settings=_BY_REVENUE,
    ),
    Fault(
        "A tester's orders, 1 in 200, are of 99,999",
        changed(IS_ORDER, total=99_999.0),
        0.005,
        "lot",
        _BY_REVENUE,
    ),
    Fault(
        "Half of the orders are in yen; no sum, as `init` drafts",
        changed(IS_ORDER, total=TOTAL * 150),
        0.5,
        settings={"goals": {name: GOALS[name] for name in ("order", "refund")}},
        **_ONLY_SEVERE,
    ),
    Fault(
        "Totals are in cents",
        changed(IS_ORDER, total=TOTAL.cast(float, strict=False) * 100),
        settings=_BY_REVENUE,
    ),
    Fault(
        "A third of the totals are in yen",
        changed(IS_ORDER, total=TOTAL * 150),
        0.33,
        settings=_BY_REVENUE,
        **_ONLY_SEVERE,
    ),
    # Repeats
    Fault("Orders are sent twice, with new ids", copied(IS_ORDER), settings=_BY_REVENUE),
    Fault(
        "Orders are retried under their ids",
        copied(IS_ORDER, message=pl.col("message"), arrives=ARRIVES + timedelta(hours=1)),
        settings=_BY_REVENUE,
    ),
    Fault(
        "Nine days are replayed with new ids",
        copied(day(9) > ARRIVES, arrives=pl.lit(day(9))),
        settings=_BY_REVENUE,
    ),
    Fault(
        "Reloading the receipt sends the order again; `once_per`",
        copied(IS_ORDER, **later(minutes=3)),
        0.6,
        settings=_ONCE,
    ),
    Fault(
        "The same, with no `once_per`",
        copied(IS_ORDER, **later(minutes=3)),
        0.6,
        settings=_BY_REVENUE,
    ),
    Fault("The exposure fires again the next day", copied(IS_VIEW, **later(days=1))),
    # Lost events
    Fault("Orders stop on day 7", lost(IS_ORDER & (day(7) < TIME))),
    Fault(
        "A release renames the order on day 4",
        changed(IS_ORDER & (day(4) < TIME), event=pl.lit("purchase")),
    ),
    Fault("Orders are logged only from day 2", lost(IS_ORDER & (day(2) > TIME))),
    Fault("Orders are lost on days 4 to 7", lost(IS_ORDER & TIME.is_between(day(4), day(7)))),
    Fault("40% of the orders have no user", changed(IS_ORDER, user=None), 0.4),
    Fault("40% of the orders have no time", changed(IS_ORDER, time=None), 0.4),
    Fault("40% of the orders are called `Order`", changed(IS_ORDER, event=pl.lit("Order")), 0.4),
    Fault(
        "The guardrail is misspelt, and hides ten times the refunds",
        everywhere(changed(IS_REFUND, event=pl.lit("refunded"))),
        lift=0.5,
        wrong=("ship",),
        **_ONLY_SEVERE,
    ),
    Fault(
        "Ten times the refunds, not yet mature",
        copied(IS_ORDER & (pl.col("lot") < 0.7), event=pl.lit("refund"), **later(days=12)),
        settings={"goals": GOALS | {"refund": GOALS["refund"] | {"within": "30d"}}},
        lift=0.5,
        wrong=("ship",),
        **_ONLY_SEVERE,
    ),
    # Who is exposed
    Fault("A redirect loses 30% of those who don't buy", lost(~IS_BUYER), 0.3),
    Fault("Bots add 40% more viewers", copied(IS_VIEW, user="bot" + USER), 0.4),
    Fault(
        "Only one arm logs a segment of buyers",
        copied(IS_BUYER, user="app" + USER, device=pl.lit("app")),
        0.3,
        settings={"by": "device"},
    ),
    Fault(
        "A third of the buyers see the other variant later",
        copied(IS_VIEW & IS_BUYER, variant=_OTHER_ARM, **later(hours=5)),
        0.33,
    ),
    Fault(
        "A release calls the variant `undefined` from day 7",
        changed(IS_VIEW & (day(7) < TIME), variant=pl.lit("undefined")),
        0.5,
        **_ONLY_SEVERE,
    ),
    Fault("An undeclared ramp, as orders rise", together(_BUSIER_WEEK, _ramp), **_ONLY_SEVERE),
    Fault(
        "An arm joins on day 7, as orders rise",
        together(_BUSIER_WEEK, changed(IS_VIEW & (day(7) > EXPOSED), variant=pl.lit("A"))),
        **_ONLY_SEVERE,
    ),
    Fault(
        "The same, declared, in place of a third arm",
        together(_BUSIER_WEEK, changed(IS_VIEW & (day(7) > EXPOSED), variant=pl.lit("C"))),
        settings=_JOINS_LATE,
        **_ONLY_SEVERE,
    ),
    Fault(
        "A declared ramp moves returning buyers",
        together(
            _ramp,
            copied(
                IS_VIEW & IS_BUYER & (VARIANT == "A"), variant=pl.col("arm"), **at(pl.lit(day(7)))
            ),
        ),
        settings=_PHASES,
        **_ONLY_SEVERE,
    ),
    Fault(
        "Twice as many sign in; `anonymous` and `adjust`",
        _signing_in,
        settings={"anonymous": "visitor", "goals": {"order": ORDER | {"adjust": "14d"}}},
        **_ONLY_SEVERE,
    ),
    # Time
    Fault("Exposures are stamped 20 minutes late", changed(IS_VIEW, **later(minutes=20))),
    Fault("Orders have a date and no time", changed(IS_ORDER, is_date=True)),
    Fault(
        "A third of the devices are 2 hours fast; orders come from a server",
        changed(IS_VIEW, clock_error=timedelta(hours=2)),
        0.33,
    ),
    Fault(
        "Orders are uploaded each night",
        changed(IS_ORDER, arrives=ARRIVES.dt.truncate("1d") + timedelta(hours=27)),
    ),
    Fault("Orders come a week sooner; no `within`", _SOONER, settings=_NO_WITHIN, **_ONLY_SEVERE),
    Fault(
        "The same, with one row dated a month on",
        together(
            _SOONER,
            copied(
                pl.col("message") == "0", time=TIME + timedelta(days=40), arrives=pl.lit(day(6))
            ),
        ),
        settings=_NO_WITHIN,
        **_ONLY_SEVERE,
    ),
    Fault(
        "Second orders come on day 1, not 5; no `within`",
        together(
            everywhere(copied(IS_ORDER, order=None, **later(days=5))),
            changed(IS_ORDER & pl.col("order").is_null(), **later(days=-4)),
        ),
        settings={"goals": {"revenue": {"when": "event=order", "sum": "total"}}},
        **_ONLY_SEVERE,
    ),
]

LIKE_AN_EFFECT = [
    Fault("A blocker drops 40% of the orders", lost(IS_ORDER), 0.4),
    Fault("No order is logged until day 4", lost(IS_ORDER & (day(4) > TIME))),
    Fault("40% of the totals are 0", changed(IS_ORDER, total=0.0), 0.4, settings=_BY_REVENUE),
    Fault("40% have a minus sign", changed(IS_ORDER, total=-TOTAL), 0.4, settings=_BY_REVENUE),
    Fault(
        "Counted orders with no total come again in 5 seconds",
        copied(IS_ORDER, **later(seconds=5)),
        settings={"goals": {"orders": ORDER | {"count": True}}},
    ),
]
"""Each leaves the very log of a variant that sells less, gives away, refunds or sells more."""
