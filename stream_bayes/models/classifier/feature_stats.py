"""Statistics of the features: vocabulary, parameters, dependence and most informative values."""

import math

import numpy as np
from scipy.special import xlogy

from stream_bayes.models.classifier.figures import Dependence, Feature, Parameters, TellingValue
from stream_bayes.models.classifier.replica import ClassifierReplica
from stream_bayes.models.classifier.schema import FeatureSchema
from stream_bayes.stats import naive_bayes as nb

_MOST_TELLING = 20
_MOST_CANDIDATES = 1_000
_MOST_DIGITS = 300
# A rare value may be one person's secret, and each reply in a thread quotes it again.
_FEWEST_EVENTS_SHOWN = 100


def features(schema: FeatureSchema, replica: ClassifierReplica, smoothing: float) -> list[Feature]:
    totals = replica.totals[:, replica.class_counts > 0]
    return [
        Feature(
            feature=field,
            values=int(values),
            prior_weight=nb.prior_weight(totals[table], values, smoothing),
        )
        for table, (field, values) in enumerate(
            zip(schema.features, replica.sizes.tolist(), strict=False)
        )
    ]


def parameters(schema: FeatureSchema, replica: ClassifierReplica) -> Parameters:
    values = replica.sizes[: len(schema.features)].astype(int).tolist()
    classes, texts = int((replica.class_counts > 0).sum()), len(schema.texts)
    joint = nb.joint_parameters(values[texts:], sum(values[:texts]), classes)
    is_huge = joint >= 10**_MOST_DIGITS
    return Parameters(
        naive=nb.naive_parameters(values, classes),
        joint=None if is_huge else joint,
        joint_digits=int(math.log10(joint)) + 1 if is_huge else len(str(joint)),
    )


def dependence(schema: FeatureSchema, replica: ClassifierReplica) -> list[Dependence]:
    """Each pair's mutual information given the class, highest first."""
    if not schema.pairs:
        return []
    rows = np.flatnonzero((replica.tables >= len(schema.features)) & (replica.seen > 0))
    rows = rows[np.argsort(replica.tables[rows])]
    ends = np.searchsorted(replica.tables[rows], np.arange(len(schema.features) + 1, schema.tables))
    found = [
        Dependence(
            features=[schema.features[table] for table in pair],
            information=nb.conditional_information(
                replica.counts(own).T, *replica.pair_codes[own].T
            ),
        )
        for pair, own in zip(schema.pairs, np.split(rows, ends), strict=True)
    ]
    return sorted(found, key=lambda pair: -pair.information)


def telling(
    schema: FeatureSchema, replica: ClassifierReplica, smoothing: float
) -> list[TellingValue]:
    """The common values whose class distribution differs most from the overall one (G-test)."""
    columns = np.flatnonzero(replica.class_counts > 0)
    seen = np.where(replica.tables < len(schema.features), replica.seen, 0)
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
        own = nb.log_chance(counts[at, best], totals[at, best], size, smoothing)
        rest = nb.log_chance(
            counts[at].sum() - counts[at, best],
            totals[at].sum() - totals[at, best],
            size,
            smoothing,
        )
        feature, value = schema.describe(replica.names[rows[at]])
        found.append(
            TellingValue(
                feature=feature,
                value=value,
                favours=replica.classes[columns[best]],
                events=int(seen[rows[at]]),
                weight=round(float(own - rest), 6),
            )
        )
    return found
