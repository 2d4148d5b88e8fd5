"""A classifier's report: how well it has scored, what its features say, and what it announces."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy.special import xlogy

from stream_bayes import limits
from stream_bayes.models.classifier import figures, scoring
from stream_bayes.models.classifier.features import misspelt_labels
from stream_bayes.models.classifier.replica import (
    BLOCKS,
    OUTCOMES,
    SCORES,
    ZERO_SUMS,
    ClassifierReplica,
    Sums,
)
from stream_bayes.models.classifier.scoring import (
    ESTIMATORS,
    LIVE,
    NAIVE_BAYES_SHARE,
    RECENT_EVENTS,
)
from stream_bayes.models.classifier.serving import MILLIONTHS, Calibrator, cost_warnings
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.classifier.training import vocabulary_limit
from stream_bayes.models.keys import group_key
from stream_bayes.models.operator import OK, State
from stream_bayes.models.rate_rows import case_twins, rate_figures
from stream_bayes.report import Curve
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.classifier.drift import ErrorRise, latest_rise
from stream_bayes.stats.priors import BetaPrior

CURVE_KEYS = [
    NAIVE_BAYES_SHARE,
    *(f"{name}\t{score}" for name in (*ESTIMATORS, LIVE) for score in ("hits", "loss")),
]
# Of a class's recall, which is looked at for every class and at every report.
_STANDARD_ERRORS_OF_A_FALL = 4
_MOST_TELLING = 20
_MOST_CANDIDATES = 1_000
_MOST_DIGITS = 300
# A rare value may be one person's secret, and each reply in a thread quotes it again.
_FEWEST_EVENTS_SHOWN = 100
# At thousands of events a second, a report's `drift` may come and go within seconds.
_CALM_SECONDS = 300


def report_of(replica: ClassifierReplica, settings: Classifier) -> figures.ClassifierReport:
    smoothing, max_values, weighted = settings.smoothing, settings.max_values, is_weighted(settings)
    outcomes, tested = replica.sums[OUTCOMES], replica.tested
    bins, rise = _reliability(outcomes), _rise_in_errors(replica)
    vocabulary = int(replica.sizes.sum())
    classes = replica.active_classes()
    calibrator = Calibrator(replica, classes)
    sizes = dict(zip(replica.classes, replica.class_counts.tolist(), strict=True))
    report = figures.ClassifierReport(
        rows=_class_rows(classes, replica),
        tested=tested,
        scores=_scores(replica),
        cost=_mean(outcomes, "cost", unit=MILLIONTHS),
        weighted=weighted,
        naive_bayes_share=_recent_mean(replica, NAIVE_BAYES_SHARE, MILLIONTHS)
        if weighted
        else None,
        earlier_accuracy=_earlier_accuracy(replica),
        fallen=_fallen_classes(replica),
        abstained=None if settings.abstain is None else _mean(outcomes, "abstained"),
        temperature=1.0 if weighted else calibrator.temperature,
        calibration_error=_calibration_error(bins),
        drift=rise is not None and (rise.lasting or rise.events_ago < RECENT_EVENTS),
        drift_at=None if rise is None else tested - rise.events_ago,
        vocabulary=vocabulary,
        vocabulary_full=vocabulary >= vocabulary_limit(max_values, len(classes)),
        features=_features(replica, smoothing),
        parameters=_parameters(replica),
        dependence=_dependence(replica),
        reliability=bins,
        telling=_telling(replica, smoothing),
        late_labels=_late_labels(outcomes) if settings.key else None,
        warnings=[
            *case_twins(classes),
            *misspelt_labels(sizes),
            *cost_warnings(settings.costs, classes),
        ],
    )
    report.warnings += _warnings(report, max_values)
    return report


def classifier_states(name: str, current: figures.ClassifierReport) -> Iterator[State]:
    score = current.scores["served"]
    if score.recent_accuracy is None or score.accuracy is None:
        return
    shown = {"tested": current.tested, "drift_at": current.drift_at, "scores": current.scores}
    accuracy = f"Accuracy is {score.recent_accuracy:.1%} of late, and {score.accuracy:.1%} in all."
    if current.drift:
        text = f"{name}: the share of wrong answers has risen. {accuracy}"
        yield State("drift", {}, "drifting", text, shown, hold=_CALM_SECONDS)
    else:
        text = f"{name}: the drift is over. {accuracy}"
        yield State("drift", {}, OK, text, shown, hold=_CALM_SECONDS)


def learning_curves(buckets: pl.DataFrame) -> list[Curve]:
    """Each estimator's scores: up to each point, and since the point before it."""
    curves = []
    has_live = f"{LIVE}\thits" in buckets["key"]
    for name in (*ESTIMATORS, LIVE) if has_live else ESTIMATORS:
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


def _mean(sums: Sums, key: str, unit: int = 1) -> float | None:
    events, total = sums.get(key, ZERO_SUMS)
    return total / unit / events if events else None


def _recent_sums(replica: ClassifierReplica, key: str) -> tuple[int, int]:
    recent = scoring.blocks_of_last(RECENT_EVENTS, replica.tested)
    found = [replica.sums[BLOCKS].get(f"{at}\t{key}", ZERO_SUMS) for at in recent]
    return sum(n for n, _ in found), sum(total for _, total in found)


def _recent_mean(replica: ClassifierReplica, key: str, unit: int = 1) -> float | None:
    events, total = _recent_sums(replica, key)
    return total / unit / events if events else None


def _scores(replica: ClassifierReplica) -> dict[str, figures.Score]:
    ever = replica.sums[SCORES]
    return {
        name: figures.Score(
            accuracy=_mean(ever, f"{name}\thits"),
            log_loss=_mean(ever, f"{name}\tloss", unit=MILLIONTHS),
            recent_accuracy=_recent_mean(replica, f"{name}\thits"),
            recent_log_loss=_recent_mean(replica, f"{name}\tloss", MILLIONTHS),
        )
        for name in (*ESTIMATORS, LIVE)
        if name != LIVE or f"{LIVE}\thits" in ever
    }


def _earlier_accuracy(replica: ClassifierReplica) -> float | None:
    events, hits = replica.sums[SCORES].get("served\thits", ZERO_SUMS)
    recent, recent_hits = _recent_sums(replica, "served\thits")
    return (hits - recent_hits) / (events - recent) if events > recent else None


def _fallen_classes(replica: ClassifierReplica) -> list[figures.FallenClass]:
    """By a two-proportion z-test of each class's recent recall against its earlier one."""
    fallen = []
    for name in replica.active_classes():
        key = f"truth\t{group_key([name])}"
        events, hits = replica.sums[OUTCOMES].get(key, ZERO_SUMS)
        late, late_hits = _recent_sums(replica, key)
        if 0 < late < events:
            before, recent = (hits - late_hits) / (events - late), late_hits / late
            variance = hits / events * (1 - hits / events) * (1 / late + 1 / (events - late))
            # Half an event's allowance, so that one miss in a small class is no fall.
            if before - recent - 0.5 / late > _STANDARD_ERRORS_OF_A_FALL * variance**0.5:
                fallen.append(
                    figures.FallenClass(name=name, before=before, recent=recent, events=late)
                )
    return sorted(fallen, key=lambda one: (one.recent - one.before) * one.events)


def _rise_in_errors(replica: ClassifierReplica) -> ErrorRise | None:
    watched = scoring.blocks_of_last(scoring.WATCHED_EVENTS, replica.tested)
    blocks = (replica.sums[BLOCKS].get(f"{at}\tserved\thits", ZERO_SUMS) for at in watched)
    return latest_rise(tuple((events, events - hits) for events, hits in blocks if events))


def _reliability(outcomes: Sums) -> list[figures.ReliabilityBin]:
    return [
        figures.ReliabilityBin(
            low=at / scoring.RELIABILITY_BINS,
            high=(at + 1) / scoring.RELIABILITY_BINS,
            events=outcomes[key][0],
            confidence=_mean(outcomes, key, unit=MILLIONTHS) or 0.0,
            accuracy=_mean(outcomes, f"confirmed\t{at}") or 0.0,
        )
        for at in range(scoring.RELIABILITY_BINS)
        if (key := f"confidence\t{at}") in outcomes
    ]


def _calibration_error(bins: list[figures.ReliabilityBin]) -> float | None:
    gaps = sum(bin_.events * abs(bin_.confidence - bin_.accuracy) for bin_ in bins)
    return gaps / sum(bin_.events for bin_ in bins) if bins else None


def _features(replica: ClassifierReplica, smoothing: float) -> list[figures.Feature]:
    totals = replica.totals[:, replica.class_counts > 0]
    return [
        figures.Feature(
            feature=field,
            values=int(values),
            prior_weight=nb.prior_weight(totals[table], values, smoothing),
        )
        for table, (field, values) in enumerate(
            zip(replica.schema.features, replica.sizes.tolist(), strict=False)
        )
    ]


def _parameters(replica: ClassifierReplica) -> figures.Parameters:
    values = replica.sizes[: len(replica.schema.features)].astype(int).tolist()
    classes, texts = int((replica.class_counts > 0).sum()), len(replica.schema.texts)
    joint = nb.joint_parameters(values[texts:], sum(values[:texts]), classes)
    is_huge = joint >= 10**_MOST_DIGITS
    return figures.Parameters(
        naive=nb.naive_parameters(values, classes),
        joint=None if is_huge else joint,
        joint_digits=int(math.log10(joint)) + 1 if is_huge else len(str(joint)),
    )


def _dependence(replica: ClassifierReplica) -> list[figures.Dependence]:
    """Each pair's mutual information given the class, highest first."""
    schema = replica.schema
    if not schema.pairs:
        return []
    rows = np.flatnonzero((replica.tables >= len(schema.features)) & (replica.seen > 0))
    rows = rows[np.argsort(replica.tables[rows])]
    ends = np.searchsorted(replica.tables[rows], np.arange(len(schema.features) + 1, schema.tables))
    found = [
        figures.Dependence(
            features=[schema.features[table] for table in pair],
            information=nb.conditional_information(
                replica.counts(own).T, *replica.pair_codes[own].T
            ),
        )
        for pair, own in zip(schema.pairs, np.split(rows, ends), strict=True)
    ]
    return sorted(found, key=lambda pair: -pair.information)


def _telling(replica: ClassifierReplica, smoothing: float) -> list[figures.TellingValue]:
    """The common values whose class distribution differs most from the overall one (G-test)."""
    columns = np.flatnonzero(replica.class_counts > 0)
    seen = np.where(replica.tables < len(replica.schema.features), replica.seen, 0)
    if len(columns) < 2:
        return []
    floor = np.sort(seen)[-_MOST_CANDIDATES - 1] if len(seen) > _MOST_CANDIDATES else 0
    rows = np.flatnonzero((seen > floor) & (seen >= _FEWEST_EVENTS_SHOWN))
    tables = replica.tables[rows]
    counts, totals = replica.counts(rows)[:, columns], replica.totals[np.ix_(tables, columns)]
    expected = seen[rows, None] * totals / totals.sum(axis=1, keepdims=True)
    g_terms = (xlogy(counts, counts) - xlogy(counts, expected)).round(6)
    information = g_terms.sum(axis=1).round(3).tolist()
    ranked = sorted(range(len(rows)), key=lambda at: (-information[at], replica.names[rows[at]]))
    found = []
    for at in (at for at in ranked[:_MOST_TELLING] if information[at] > 0):
        best, size = g_terms[at].argmax(), replica.sizes[tables[at]]
        # A model of two classes: the favoured one, and all the others as one.
        sides = np.array([columns == columns[best], columns != columns[best]], np.float64)
        events, total = sides @ replica.class_counts[columns], sides @ totals[at]
        gathered = nb.GatheredCounts(events[:, None], total[:, None, None], np.array([[size]]))
        _, terms = nb.Scorer(gathered, [smoothing]).score_one(
            sides @ counts[at, :, None], np.array([0])
        )
        own, rest = terms[:, nb.MAP, 0]
        feature, value = replica.schema.describe(replica.names[rows[at]])
        found.append(
            figures.TellingValue(
                feature=feature,
                value=value,
                favours=replica.classes[columns[best]],
                events=int(seen[rows[at]]),
                weight=round(float(own - rest), 6),
            )
        )
    return found


def _class_rows(classes: list[str], replica: ClassifierReplica) -> list[figures.ClassRow]:
    if not classes:
        return []
    counts, outcomes = replica.class_counts[replica.class_counts > 0], replica.sums[OUTCOMES]
    # One pseudo-count for each class: one for this, and one for each of the others.
    shares = rate_figures(counts, np.full(len(counts), counts.sum()), BetaPrior(2, len(counts)))
    return [
        figures.ClassRow(
            group={"class": name},
            precision=_mean(outcomes, f"decision\t{group_key([name])}"),
            recall=_mean(outcomes, f"truth\t{group_key([name])}"),
            recent_recall=_recent_mean(replica, f"truth\t{group_key([name])}"),
            **share,
        )
        for name, share in zip(classes, shares, strict=True)
    ]


def _late_labels(outcomes: Sums) -> figures.LateLabels:
    keys = {name: name.replace("_", "\t") for name in figures.LateLabels.__struct_fields__}
    return figures.LateLabels(
        **{name: outcomes.get(key, ZERO_SUMS)[0] for name, key in keys.items()}
    )


def _warnings(report: figures.ClassifierReport, max_values: int) -> list[str]:
    """Their text doesn't change as counts grow, so that the log can show each only once."""
    warnings = []
    if report.drift:
        warnings.append(
            "Drift: the share of wrong answers has risen. See whether the events or the meaning "
            "of the labels changed. `forgetting` follows a change, and `unlearn` takes back "
            "wrong labels."
        )
    if report.vocabulary_full:
        largest = max(report.features, key=lambda feature: feature.values).feature
        way_out = "raise max_values" if report.vocabulary >= max_values else "have fewer classes"
        warnings.append(
            f"The vocabulary is full at {report.vocabulary:,} values: new ones are ignored, and "
            f"learning goes on with the rest. {largest} has the most; leave it out, or {way_out}."
        )
    if len(report.rows) >= limits.CLASSES:
        warnings.append(
            f"There are {limits.CLASSES:,} classes, the most allowed, so a new label is rejected. "
            "Is `label` the right field?"
        )
    return warnings
