"""Prequential accuracy, log loss, calibration and drift, from the counts that `scoring` keeps."""

from typing import Any

import polars as pl

from stream_bayes.models.classifier.figures import ReliabilityBin, Score
from stream_bayes.models.classifier.replica import ClassifierReplica, Sums
from stream_bayes.models.classifier.scoring import (
    BLOCK_EVENTS,
    BLOCKS,
    ESTIMATORS,
    MILLIONTHS,
    RELIABILITY_BINS,
    SCORES,
    ZERO_SUMS,
    tested_count,
)
from stream_bayes.report import Curve
from stream_bayes.stats.drift import ErrorRise, latest_rise

RECENT_EVENTS = 1_000
WATCHED_EVENTS = 20_000


def mean(sums: Sums, *keys: str, unit: int = 1) -> float | None:
    found = [sums.get(key, ZERO_SUMS) for key in keys]
    events = sum(n for n, _ in found)
    return sum(total for _, total in found) / unit / events if events else None


def blocks_of_last(events: int, tested: int) -> range:
    return range(max(tested - events, 0) // BLOCK_EVENTS, -(-tested // BLOCK_EVENTS))


def scores(replica: ClassifierReplica) -> dict[str, Score]:
    ever, blocks = replica.sums[SCORES], replica.sums[BLOCKS]
    recent = blocks_of_last(RECENT_EVENTS, tested_count(replica))
    return {
        name: Score(
            accuracy=mean(ever, f"{name}\thits"),
            log_loss=mean(ever, f"{name}\tloss", unit=MILLIONTHS),
            recent_accuracy=mean(blocks, *(f"{at}\t{name}\thits" for at in recent)),
            recent_log_loss=mean(
                blocks, *(f"{at}\t{name}\tloss" for at in recent), unit=MILLIONTHS
            ),
        )
        for name in ESTIMATORS
    }


def rise_in_errors(replica: ClassifierReplica) -> ErrorRise | None:
    watched = blocks_of_last(WATCHED_EVENTS, tested_count(replica))
    blocks = (replica.sums[BLOCKS].get(f"{at}\tserved\thits", ZERO_SUMS) for at in watched)
    return latest_rise(tuple((events, events - hits) for events, hits in blocks if events))


def outdated_blocks(blocks: pl.DataFrame, tested: int) -> pl.DataFrame:
    block = pl.col("key").str.splitn("\t", 2).struct[0].cast(pl.Int64)
    return blocks.filter(block < blocks_of_last(WATCHED_EVENTS, tested).start)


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
    for name in ESTIMATORS:
        columns: dict[str, list[Any]] = {}
        for score, word, unit in (("accuracy", "hits", 1), ("log_loss", "loss", MILLIONTHS)):
            own = buckets.filter(key=f"{name}\t{word}")
            events, totals = own["n"], own["total"] / unit
            columns["tested"] = events.cum_sum().to_list()
            columns[score] = (totals.cum_sum() / events.cum_sum()).to_list()
            columns[f"recent_{score}"] = (totals / events).to_list()
        curves.append(Curve(group={"estimator": name}, columns=columns))
    return curves
