"""A classifier's report, from its counts in memory."""

import numpy as np

from stream_bayes import limits
from stream_bayes.models.classifier import evaluation, feature_stats
from stream_bayes.models.classifier.costs import Costs, cost_warnings
from stream_bayes.models.classifier.evaluation import RECENT_EVENTS, mean
from stream_bayes.models.classifier.figures import ClassifierReport, ClassRow, LateLabels
from stream_bayes.models.classifier.replica import ClassifierReplica, Sums
from stream_bayes.models.classifier.schema import FeatureSchema
from stream_bayes.models.classifier.scoring import (
    MILLIONTHS,
    OUTCOMES,
    ZERO_SUMS,
    best_temperature,
    tested_count,
)
from stream_bayes.models.classifier.training import vocabulary_limit
from stream_bayes.models.keys import group_key
from stream_bayes.models.rate_rows import case_twins, rate_figures
from stream_bayes.stats.priors import BetaPrior


def report_of(
    schema: FeatureSchema,
    replica: ClassifierReplica,
    *,
    smoothing: float,
    costs: Costs,
    max_values: int,
    keyed: bool,
) -> ClassifierReport:
    outcomes, tested = replica.sums[OUTCOMES], tested_count(replica)
    bins, rise = evaluation.reliability(outcomes), evaluation.rise_in_errors(replica)
    vocabulary = int(replica.sizes.sum())
    classes = replica.active_classes()
    report = ClassifierReport(
        rows=_class_rows(classes, replica),
        tested=tested,
        scores=evaluation.scores(replica),
        cost=mean(outcomes, "cost", unit=MILLIONTHS),
        temperature=best_temperature(outcomes),
        calibration_error=evaluation.calibration_error(bins),
        drift=rise is not None and (rise.lasting or rise.events_ago < RECENT_EVENTS),
        drift_at=None if rise is None else tested - rise.events_ago,
        vocabulary=vocabulary,
        vocabulary_full=vocabulary >= vocabulary_limit(max_values, len(classes)),
        features=feature_stats.features(schema, replica, smoothing),
        parameters=feature_stats.parameters(schema, replica),
        dependence=feature_stats.dependence(schema, replica),
        reliability=bins,
        telling=feature_stats.telling(schema, replica, smoothing),
        late_labels=_late_labels(outcomes) if keyed else None,
        warnings=[*case_twins(classes), *cost_warnings(costs, classes)],
    )
    report.warnings += _warnings(report, max_values)
    return report


def _class_rows(classes: list[str], replica: ClassifierReplica) -> list[ClassRow]:
    if not classes:
        return []
    counts, outcomes = replica.class_counts[replica.class_counts > 0], replica.sums[OUTCOMES]
    # One pseudo-count for each class: one for this, and one for each of the others.
    shares = rate_figures(counts, np.full(len(counts), counts.sum()), BetaPrior(2, len(counts)))
    return [
        ClassRow(
            group={"class": name},
            precision=mean(outcomes, f"decision\t{group_key([name])}"),
            recall=mean(outcomes, f"truth\t{group_key([name])}"),
            **share,
        )
        for name, share in zip(classes, shares, strict=True)
    ]


def _late_labels(outcomes: Sums) -> LateLabels:
    keys = {name: name.replace("_", "\t") for name in LateLabels.__struct_fields__}
    return LateLabels(**{name: outcomes.get(key, ZERO_SUMS)[0] for name, key in keys.items()})


def _warnings(report: ClassifierReport, max_values: int) -> list[str]:
    """Their text doesn't change as counts grow, so that the log can show each only once."""
    warnings = []
    if report.drift:
        warnings.append(
            "Drift: the share of wrong answers has risen. See whether the events or the meaning "
            "of the labels changed; `reset` forgets what was learned."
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
