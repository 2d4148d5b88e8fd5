"""A classifier's report, from its counts in memory."""

import numpy as np

from stream_bayes import limits
from stream_bayes.models.classifier import evaluation, feature_stats
from stream_bayes.models.classifier.calibrating import CALIBRATION, MILLIONTHS, Calibrator
from stream_bayes.models.classifier.costs import cost_warnings
from stream_bayes.models.classifier.evaluation import mean, recent_mean
from stream_bayes.models.classifier.figures import ClassifierReport, ClassRow, LateLabels
from stream_bayes.models.classifier.misspellings import misspelt_labels
from stream_bayes.models.classifier.replica import ZERO_SUMS, ClassifierReplica, Sums
from stream_bayes.models.classifier.schema import FeatureSchema
from stream_bayes.models.classifier.scoring import (
    NAIVE_BAYES_SHARE,
    OUTCOMES,
    RECENT_EVENTS,
    tested_count,
)
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.classifier.training import vocabulary_limit
from stream_bayes.models.keys import group_key
from stream_bayes.models.rate_rows import case_twins, rate_figures
from stream_bayes.stats.priors import BetaPrior


def report_of(
    schema: FeatureSchema, replica: ClassifierReplica, settings: Classifier
) -> ClassifierReport:
    smoothing, max_values, weighted = settings.smoothing, settings.max_values, is_weighted(settings)
    outcomes, tested = replica.sums[OUTCOMES], tested_count(replica)
    bins, rise = evaluation.reliability(outcomes), evaluation.rise_in_errors(replica)
    vocabulary = int(replica.sizes.sum())
    classes = replica.active_classes()
    calibrator = Calibrator(replica.sums[CALIBRATION], classes, tested)
    sizes = dict(zip(replica.classes, replica.class_counts.tolist(), strict=True))
    report = ClassifierReport(
        rows=_class_rows(classes, replica),
        tested=tested,
        scores=evaluation.scores(replica),
        cost=mean(outcomes, "cost", unit=MILLIONTHS),
        weighted=weighted,
        naive_bayes_share=recent_mean(replica, NAIVE_BAYES_SHARE, MILLIONTHS) if weighted else None,
        earlier_accuracy=evaluation.earlier_accuracy(replica),
        fallen=evaluation.fallen_classes(replica),
        abstained=None if settings.abstain is None else mean(outcomes, "abstained"),
        temperature=1.0 if weighted else calibrator.temperature,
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
        late_labels=_late_labels(outcomes) if settings.key else None,
        warnings=[
            *case_twins(classes),
            *misspelt_labels(sizes),
            *cost_warnings(settings.costs, classes),
        ],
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
            recent_recall=recent_mean(replica, f"truth\t{group_key([name])}"),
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
