"""How often a dirty log gets a wrong decision, and a clean one is blocked, watched all the way."""

import json
from collections import defaultdict
from datetime import UTC, datetime
from zlib import crc32

import numpy as np
import polars as pl

from benchmarks import dirty_shop as shop
from benchmarks.dirty_shop import ARRIVES, DAYS, EVENT, TIME, TOTAL, USER, VARIANT, day
from benchmarks.figures import heading, row, verdict
from benchmarks.peers import growthbook
from stream_bayes import Experiment, Updater

LOOKS = [day(number) for number in range(2, DAYS + 1, 2)]
LIFT = 0.4
_USUAL = {
    "unit": "user",
    "experiment": "test",
    "exposure": "event=view",
    "variant": "variant",
    "control": "A",
    "goals": shop.GOALS,
}
_LOGGED = {"message", "test", "user", "visitor", "device", "event", "variant", "order", "total"}
_SRM_LEVEL = 0.001
"""Under this p-value, GrowthBook warns of a sample ratio mismatch."""


def run(bench):
    tests = bench.size(200)
    sound_logs(tests)
    faulty_logs("Faults in one arm", shop.FAULTS, tests)
    faulty_logs("Faults that look like an effect", shop.LIKE_AN_EFFECT, tests)


def sound_logs(tests):
    heading(
        f"Sound logs, in {tests:,} tests each",
        *("Log", "Ever blocked", "Decided", "gbstats", "Target"),
    )
    either = ("ship", "roll_back")
    for name, log, decisions in (
        ("Clean, A/A", shop.shop(1, tests), either),
        ("Mild dirt in both arms, A/A", shop.mildly_dirty(shop.shop(2, tests), 2), either),
        (f"Clean, {LIFT:+.0%} orders", shop.shop(3, tests, LIFT), ("ship",)),
        (
            f"Mild dirt, {LIFT:+.0%} orders",
            shop.mildly_dirty(shop.shop(3, tests, LIFT), 3),
            ("ship",),
        ),
    ):
        ours = watch(log)
        blocked = share(ours, ["blocked"], tests)
        shares = blocked, share(ours, decisions, tests), share(by_gbstats(log), decisions, tests)
        row(name, *(f"{one:.1%}" for one in shares), verdict(100 * blocked, "under", 3))


def faulty_logs(title, faults, tests):
    heading(
        f"{title}, in {tests:,} tests each", "Fault", "Wrong", "gbstats", "Blocked by", "Target"
    )
    for fault in faults:
        log = fault.into(shop.shop(crc32(fault.name.encode()), tests, fault.lift), ["B"])
        ours, theirs = watch(log, **fault.settings), by_gbstats(log, **fault.settings)
        wrong, their_wrong = (share(one, fault.wrong, tests) for one in (ours, theirs))
        checks = [name for name in sorted(ours) if "`" in name and len(ours[name]) > tests / 10]
        blocked = ", ".join(f"{name} {share(ours, [name], tests):.0%}" for name in checks) or "–"
        target = verdict(100 * wrong, "under", 5)
        row(fault.name, f"{wrong:.1%}", f"{their_wrong:.1%}", blocked, target)


def share(reached, decisions, tests):
    return len(set().union(*(reached[one] for one in decisions))) / tests


def watch(log, **settings):
    """By decision, and by check in backticks, the tests that ever reached it or failed it.

    The tests are the experiments of one model, which gets the events as they arrive.
    """
    time, log = TIME, _through_the_sdk_route(log)
    if "is_date" in log:
        time = pl.when("is_date").then(TIME.dt.strftime("%F")).otherwise(TIME.dt.strftime("%FT%T"))
    reached, log = defaultdict(set), log.sort("arrives")
    # Ids take time, and change nothing where none repeats.
    ids = "message" if log["message"].is_duplicated().any() and "visitor" not in log else None
    with Updater({"shop": Experiment(**_USUAL | settings)}, time="time", id=ids) as updater:
        for since, until in zip([day(-30), *LOOKS], LOOKS, strict=False):
            arrived = log.filter(ARRIVES.is_between(since, until, closed="left"))
            updater.update(arrived.select(*_LOGGED.intersection(log.columns), time.alias("time")))
            for status in updater.report()["shop"].experiments:
                checks = getattr(status, "checks", ())
                failed = [f"`{one.name}`" for one in checks if one.state == "failed"]
                for name in (status.decision, *failed):
                    reached[name].add(status.experiment)
    return reached


def _through_the_sdk_route(log):
    """What a device with a wrong clock sends gets the time that the server gives it."""
    if "clock_error" not in log:
        return log
    from stream_bayes.server.events import SdkBody

    def stored(event):
        shown = (event["time"] + event["clock_error"]).isoformat() + "Z"
        body = SdkBody.parse(json.dumps({"timestamp": shown, "sentAt": shown}).encode())
        arrival = int(event["time"].replace(tzinfo=UTC).timestamp()) + 2
        [record], _ = body.records(now=arrival * 10**6)
        return datetime.fromisoformat(json.loads(record)["timestamp"]).replace(tzinfo=None)

    wrong = log.filter(pl.col("clock_error").is_not_null())
    times = pl.Series(
        "time", map(stored, wrong.select("time", "clock_error").iter_rows(named=True))
    )
    return pl.concat([log.filter(pl.col("clock_error").is_null()), wrong.with_columns(times)])


def by_gbstats(log, goals=shop.GOALS, primary=None, **settings):
    """The same for gbstats, on what a warehouse would give it at each look.

    Repeated ids count once, and users who saw two variants are left out. A look at which
    GrowthBook would warn of a sample ratio mismatch decides nothing.
    """
    from stream_bayes.stats.experiment.evidence import Moments

    if "is_date" in log:
        log = log.with_columns(time=pl.when("is_date").then(TIME.dt.truncate("1d")).otherwise(TIME))
    if "visitor" in log:
        log = log.with_columns(user=pl.coalesce("user", "visitor"))
    else:
        log = log.sort("arrives").unique("message", keep="first")
    log = log.with_columns(USER.rank("dense"), TOTAL.cast(pl.Float64, strict=False).fill_nan(None))
    goals = {name: {"when": one} if isinstance(one, str) else one for name, one in goals.items()}
    # Goal × sum × arm × test × look
    sums = np.stack([_sums(log.filter(until > ARRIVES), goals.values()) for until in LOOKS], -1)
    if "phases" not in settings:
        sums = sums * (growthbook.split_p_values(sums[0, 0]) >= _SRM_LEVEL)
    reached = defaultdict(set)
    for (name, goal), own in zip(goals.items(), sums, strict=True):
        arms = Moments.of_sums(np.concatenate([own, 0 * own[:3]]))
        found = growthbook.verdicts(arms.at(0), arms.at(1), "rate" if _is_rate(goal) else "sum")
        better, worse = found[::-1] if goal.get("better") == "lower" else found
        if name == (primary or next(iter(goals))):
            reached["ship"].update(np.flatnonzero(better))
            reached["roll_back"].update(np.flatnonzero(worse))
    return reached


def _is_rate(goal):
    return not {"sum", "count"} & goal.keys()


def _sums(log, goals):
    views = log.filter(EVENT == "view").group_by("test", "user")
    users = views.agg(VARIANT.first(), first=TIME.min(), variants=VARIANT.n_unique())
    users = users.filter(pl.col("variants") == 1, VARIANT.is_in(["A", "B"]))
    place = (users["variant"] == "B").cast(int).to_numpy(), users["test"].to_numpy()
    events = log.filter(EVENT != "view").join(users.with_row_index("row"), on=["test", "user"])
    sums = np.zeros((len(goals), 4, 2, log["test"].max() + 1))
    for own, goal in zip(sums, goals, strict=True):
        end = pl.col("first").dt.offset_by(goal.get("within", "1y"))
        met = events.filter(goal["when"] == "event=" + EVENT, TIME.is_between("first", end))
        if "once_per" in goal:
            met = met.unique(["row", goal["once_per"]])
        amounts = met["total"].fill_null(0).to_numpy() if "sum" in goal else None
        y = np.bincount(met["row"].to_numpy(), amounts, len(users))
        y = y > 0 if _is_rate(goal) else y
        for total, values in zip(own, (1, y > 0, y, y * y), strict=True):
            np.add.at(total, place, np.asarray(values, float))
    return sums
