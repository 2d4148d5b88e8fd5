"""What a classifier's tables say about its features."""

import math
import re

import numpy as np
from scipy.special import xlogy

from stream_bayes.models.classifier.figures import Dependence, Feature, Parameters, TellingValue
from stream_bayes.models.classifier.layout import Layout
from stream_bayes.models.classifier.mirror import ClassifierMirror
from stream_bayes.stats import naive_bayes as nb

_MOST_TELLING = 20
_COMMONEST_WEIGHED = 1_000
_MOST_DIGITS = 300
# A rare value may be one person's secret, even in a message that was sent several times.
_FEWEST_EVENTS_SHOWN = 10
_FEWEST_EVENTS_OF_A_CODE = 100
_CODE = re.compile(r"(?![0-9]+-digit$)(?=.*[\d@]).{4}", re.DOTALL)


def features(layout: Layout, mirror: ClassifierMirror, smoothing: float) -> list[Feature]:
    totals = mirror.totals[:, mirror.class_counts > 0]
    return [
        Feature(
            feature=field,
            values=int(values),
            prior_weight=nb.prior_weight(totals[table], values, smoothing),
        )
        for table, (field, values) in enumerate(
            zip(layout.features, mirror.sizes.tolist(), strict=False)
        )
    ]


def parameters(layout: Layout, mirror: ClassifierMirror) -> Parameters:
    values = mirror.sizes[: len(layout.features)].astype(int).tolist()
    classes, texts = int((mirror.class_counts > 0).sum()), len(layout.texts)
    joint = nb.joint_parameters(values[texts:], sum(values[:texts]), classes)
    is_huge = joint >= 10**_MOST_DIGITS
    return Parameters(
        naive=nb.naive_parameters(values, classes),
        joint=None if is_huge else joint,
        joint_digits=int(math.log10(joint)) + 1 if is_huge else len(str(joint)),
    )


def dependence(layout: Layout, mirror: ClassifierMirror) -> list[Dependence]:
    """Strongest first."""
    if not layout.pairs:
        return []
    rows = np.flatnonzero((mirror.tables >= len(layout.features)) & (mirror.seen > 0))
    rows = rows[np.argsort(mirror.tables[rows])]
    ends = np.searchsorted(mirror.tables[rows], np.arange(len(layout.features) + 1, layout.tables))
    found = [
        Dependence(
            features=[layout.features[table] for table in pair],
            information=nb.conditional_information(mirror.counts(own).T, *mirror.halves[own].T),
        )
        for pair, own in zip(layout.pairs, np.split(rows, ends), strict=True)
    ]
    return sorted(found, key=lambda pair: -pair.information)


def telling(layout: Layout, mirror: ClassifierMirror, smoothing: float) -> list[TellingValue]:
    """Of the common values, those whose classes differ most from all events' classes."""
    columns = np.flatnonzero(mirror.class_counts > 0)
    seen = np.where(mirror.tables < len(layout.features), mirror.seen, 0)
    if len(columns) < 2:
        return []
    floor = np.sort(seen)[-_COMMONEST_WEIGHED - 1] if len(seen) > _COMMONEST_WEIGHED else 0
    rows = np.flatnonzero(seen > floor)
    rows = rows[[_may_be_shown(layout, mirror, row) for row in rows.tolist()]]
    tables = mirror.tables[rows]
    counts, totals = mirror.counts(rows)[:, columns], mirror.totals[np.ix_(tables, columns)]
    expected = seen[rows, None] * totals / totals.sum(axis=1, keepdims=True)
    surprise = (xlogy(counts, counts) - xlogy(counts, expected)).round(6)
    information = surprise.sum(axis=1).round(3).tolist()
    ranked = sorted(range(len(rows)), key=lambda at: (-information[at], mirror.names[rows[at]]))
    found = []
    for at in (at for at in ranked[:_MOST_TELLING] if information[at] > 0):
        best, size = surprise[at].argmax(), mirror.sizes[tables[at]]
        own = nb.log_chance(counts[at, best], totals[at, best], size, smoothing)
        rest = nb.log_chance(
            counts[at].sum() - counts[at, best],
            totals[at].sum() - totals[at, best],
            size,
            smoothing,
        )
        feature, value = layout.describe(mirror.names[rows[at]])
        found.append(
            TellingValue(
                feature=feature,
                value=value,
                favours=mirror.classes[columns[best]],
                events=int(seen[rows[at]]),
                weight=round(float(own - rest), 6),
            )
        )
    return found


def _may_be_shown(layout: Layout, mirror: ClassifierMirror, row: int) -> bool:
    """What looks like a password, an account number or an address must be commoner still."""
    field, value = layout.describe(mirror.names[row])
    is_code = field not in layout.numbers and _CODE.match(value)
    return bool(mirror.seen[row] >= (_FEWEST_EVENTS_OF_A_CODE if is_code else _FEWEST_EVENTS_SHOWN))
