"""Prequential accuracy, log loss, calibration and drift, from the counts that `scoring` keeps."""

from typing import Any

import polars as pl

from stream_bayes.models.classifier.calibrating import MILLIONTHS
from stream_bayes.models.classifier.figures import FallenClass, ReliabilityBin, Score
from stream_bayes.models.classifier.replica import ZERO_SUMS, ClassifierReplica, Sums
from stream_bayes.models.classifier.scoring import (
    BLOCKS,
    ESTIMATORS,
    LIVE,
    NAIVE_BAYES_SHARE,
    OUTCOMES,
    RECENT_EVENTS,
    RELIABILITY_BINS,
    SCORES,
    WATCHED_EVENTS,
    blocks_of_last,
    tested_count,
)
from stream_bayes.models.keys import group_key
from stream_bayes.report import Curve
from stream_bayes.stats.drift import ErrorRise, latest_rise

CURVE_KEYS = [
    NAIVE_BAYES_SHARE,
    *(f"{name}\t{score}" for name in (*ESTIMATORS, LIVE) for score in ("hits", "loss")),
]
# Of a class's recall, which is looked at for every class and at every report.
_STANDARD_ERRORS_OF_A_FALL = 4


def mean(sums: Sums, key: str, unit: int = 1) -> float | None:
    events, total = sums.get(key, ZERO_SUMS)
    return total / unit / events if events else None


def recent_sums(replica: ClassifierReplica, key: str) -> tuple[int, int]:
    recent = blocks_of_last(RECENT_EVENTS, tested_count(replica))
    found = [replica.sums[BLOCKS].get(f"{at}\t{key}", ZERO_SUMS) for at in recent]
    return sum(n for n, _ in found), sum(total for _, total in found)


def recent_mean(replica: ClassifierReplica, key: str, unit: int = 1) -> float | None:
    events, total = recent_sums(replica, key)
    return total / unit / events if events else None


def scores(replica: ClassifierReplica) -> dict[str, Score]:
    ever = replica.sums[SCORES]
    return {
        name: Score(
            accuracy=mean(ever, f"{name}\thits"),
            log_loss=mean(ever, f"{name}\tloss", unit=MILLIONTHS),
            recent_accuracy=recent_mean(replica, f"{name}\thits"),
            recent_log_loss=recent_mean(replica, f"{name}\tloss", MILLIONTHS),
        )
        for name in (*ESTIMATORS, LIVE)
        if name != LIVE or f"{LIVE}\thits" in ever
    }


def earlier_accuracy(replica: ClassifierReplica) -> float | None:
    events, hits = replica.sums[SCORES].get("served\thits", ZERO_SUMS)
    recent, recent_hits = recent_sums(replica, "served\thits")
    return (hits - recent_hits) / (events - recent) if events > recent else None


def fallen_classes(replica: ClassifierReplica) -> list[FallenClass]:
    """By a two-proportion z-test of each class's recent recall against its earlier one."""
    fallen = []
    for name in replica.active_classes():
        key = f"truth\t{group_key([name])}"
        events, hits = replica.sums[OUTCOMES].get(key, ZERO_SUMS)
        late, late_hits = recent_sums(replica, key)
        if 0 < late < events:
            before, recent = (hits - late_hits) / (events - late), late_hits / late
            variance = hits / events * (1 - hits / events) * (1 / late + 1 / (events - late))
            # Half an event's allowance, so that one miss in a small class is no fall.
            if before - recent - 0.5 / late > _STANDARD_ERRORS_OF_A_FALL * variance**0.5:
                fallen.append(FallenClass(name=name, before=before, recent=recent, events=late))
    return sorted(fallen, key=lambda one: (one.recent - one.before) * one.events)


def rise_in_errors(replica: ClassifierReplica) -> ErrorRise | None:
    watched = blocks_of_last(WATCHED_EVENTS, tested_count(replica))
    blocks = (replica.sums[BLOCKS].get(f"{at}\tserved\thits", ZERO_SUMS) for at in watched)
    return latest_rise(tuple((events, events - hits) for events, hits in blocks if events))


def reliability(outcomes: Sums) -> list[ReliabilityBin]:
    return [
        ReliabilityBin(
            low=at / RELIABILITY_BINS,
            high=(at + 1) / RELIABILITY_BINS,
            events=outcomes[key][0],
            confidence=mean(outcomes, key, unit=MILLIONTHS) or 0.0,
            accuracy=mean(outcomes, f"confirmed\t{at}") or 0.0,
        )
        for at in range(RELIABILITY_BINS)
        if (key := f"confidence\t{at}") in outcomes
    ]


def calibration_error(bins: list[ReliabilityBin]) -> float | None:
    gaps = sum(bin_.events * abs(bin_.confidence - bin_.accuracy) for bin_ in bins)
    return gaps / sum(bin_.events for bin_ in bins) if bins else None


def learning_curves(buckets: pl.DataFrame) -> list[Curve]:
    """Each estimator's scores: up to each point, and since the point before it."""
    curves = []
    for name in (*ESTIMATORS, *[LIVE] * (f"{LIVE}\thits" in buckets["key"])):
        columns: dict[str, list[Any]] = {}
        for score, word, unit in (("accuracy", "hits", 1), ("log_loss", "loss", MILLIONTHS)):
            own = buckets.filter(key=f"{name}\t{word}")
            events, totals = own["n"], own["total"] / unit
            columns["tested"] = events.cum_sum().to_list()
            columns[score] = (totals.cum_sum() / events.cum_sum()).to_list()
            columns[f"recent_{score}"] = (totals / events).to_list()
        if name == "served" and len(shares := buckets.filter(key=NAIVE_BAYES_SHARE)):
            by_bucket = dict(shares.select("nth", pl.col("total") / pl.col("n")).iter_rows())
            columns["naive_bayes_share"] = [
                by_bucket[nth] / MILLIONTHS if nth in by_bucket else None for nth in own["nth"]
            ]
        curves.append(Curve(group={"estimator": name}, columns=columns))
    return curves
