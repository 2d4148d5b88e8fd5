"""A classifier's report: how well it has scored, what its features say, and what it announces."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from scipy.special import xlogy

from stream_bayes import limits
from stream_bayes.errors import did_you_mean
from stream_bayes.models.classifier import figures, scoring
from stream_bayes.models.classifier.features import misspelt_labels
from stream_bayes.models.classifier.prediction import MILLIONTHS, Calibrator, Predict
from stream_bayes.models.classifier.replica import (
    BLOCKS,
    OUTCOMES,
    RANKS,
    RECALLS,
    SCORES,
    ZERO_SUMS,
    ClassifierReplica,
    Sums,
    class_of,
    sums_of,
)
from stream_bayes.models.classifier.schema import bin_centres, tokens_of
from stream_bayes.models.classifier.scoring import ESTIMATORS, LIVE, NAIVE_BAYES_SHARE
from stream_bayes.models.classifier.settings import Classifier, is_weighted
from stream_bayes.models.keys import coded, group_key
from stream_bayes.models.operator import OK, State
from stream_bayes.models.rate_rows import case_twins, rate_figures
from stream_bayes.report import Curve
from stream_bayes.settings import MICROSECONDS, datetime_of
from stream_bayes.stats.arrays import Indices
from stream_bayes.stats.classifier import drift
from stream_bayes.stats.classifier import naive_bayes as nb
from stream_bayes.stats.priors import BetaPrior

CURVE_KEYS = [NAIVE_BAYES_SHARE, *map("\t".join, product(scoring.JUDGED, ("hits", "loss")))]
_MOST_TELLING = _MOST_CONFUSIONS = _MOST_UNLEARNINGS = 20
_MOST_TYPICAL, _TYPICAL_TRIED, _TYPICAL_WORDS = 3, 8, 3
_EARLIER_EVENTS = 3_000
_FEWEST_COMPARED = 100
_MOST_CANDIDATES = 1_000
_MOST_DIGITS = 300
# A rare value may be one person's secret, and each reply in a thread quotes it again.
_FEWEST_EVENTS_SHOWN = 100
# At thousands of events a second, a report's `drift` may come and go within seconds.
_CALM_SECONDS = 300


def report_of(
    replica: ClassifierReplica, settings: Classifier, predict: Predict
) -> figures.ClassifierReport:
    smoothing, weighted = settings.smoothing, is_weighted(settings)
    outcomes, tested = replica.sums[OUTCOMES], replica.tested
    watched = scoring.blocks_of_last(scoring.WATCHED_EVENTS, tested)
    blocks = (replica.sums[BLOCKS].get(f"{at}\tserved\thits", ZERO_SUMS) for at in watched)
    rose, fell = drift.latest_rise(tuple((n, n - hits) for n, hits in blocks if n))
    classes, bins = replica.active_classes(), _reliability(outcomes)
    sizes = dict(zip(replica.classes, replica.class_counts.tolist(), strict=True))
    fallen, common = _fallen_classes(replica), _common_values(replica)
    share = _recent_mean(replica, NAIVE_BAYES_SHARE, MILLIONTHS)
    report = figures.ClassifierReport(
        rows=_class_rows(classes, replica),
        tested=tested,
        scores=_scores(replica),
        cost=_mean(outcomes, "cost", unit=MILLIONTHS),
        weighted=weighted,
        naive_bayes_share=share if weighted else None,
        earlier_accuracy=_earlier_accuracy(replica),
        fallen=fallen,
        fallen_classes=len(fallen),
        confusions=_confusions(outcomes),
        abstained=None if settings.abstain is None else _mean(outcomes, "abstained"),
        temperature=1.0 if weighted else Calibrator(replica, classes).temperature,
        calibration_error=_calibration_error(bins),
        drift=rose is not None and (fell is None or rose < scoring.RECENT_EVENTS),
        drift_at=None if rose is None else tested - rose,
        drift_until=None if fell is None else tested - fell,
        vocabulary=replica.vocabulary,
        vocabulary_full=replica.is_full(settings.max_values),
        features=_features(replica, smoothing),
        parameters=_parameters(replica),
        dependence=_dependence(replica),
        reliability=bins,
        telling=_telling(replica, common, smoothing),
        typical=_typical(replica, common, predict),
        late_labels=_late_labels(outcomes) if settings.key else None,
        warnings=[*case_twins(classes), *misspelt_labels(sizes)],
    )
    report.warnings += _warnings(report, replica, settings)
    return report


def comparison(name: str, champion: str, rows: pl.DataFrame) -> figures.Challenge:
    """From the sums of `paired_losses`."""
    sums = {key: (n, total / MILLIONTHS) for key, n, total in rows.iter_rows()}
    events, total = sums.get("gaps", ZERO_SUMS)
    difference = low = high = better = None
    summary = f"Too few events have been scored beside {champion} to compare the two."
    if events >= _FEWEST_COMPARED:
        margin = drift.always_valid_margin(events, total, sums.get("squares", ZERO_SUMS)[1])
        difference = total / events
        low, high = difference - margin, difference + margin
        better = name if high < 0 else champion if low > 0 else None
        verdict = f"{better} does better" if better else "Neither is clearly better yet"
        summary = (
            f"{verdict}. On the same {events:,} events, {name}'s log loss less {champion}'s is "
            f"{difference:+.3g} ({low:+.3g} to {high:+.3g})."
        )
    return figures.Challenge(
        against=champion,
        events=events,
        difference=difference,
        low=low,
        high=high,
        better=better,
        summary=summary,
    )


def classifier_states(
    name: str, current: figures.ClassifierReport, unlearned: Mapping[str, int]
) -> Iterator[State]:
    for time in sorted(unlearned, key=int)[-_MOST_UNLEARNINGS:]:
        text = f"{name}: `unlearn` took back {unlearned[time]:,} of its labelled events."
        stale = datetime_of(int(time) + 86_400 * MICROSECONDS)
        yield State("unlearn", {}, "unlearned", text, about=(time,), stale=stale)
    fallen = {one.name: one for one in current.fallen}
    for row in current.rows:
        if fall := fallen.get(own := str(row.group["class"])):
            text = (
                f"{name}: recall of {own} has fallen from {fall.before:.0%} to {fall.recent:.0%}, "
                f"in its last {fall.events:,} events."
            )
            yield State("drift", row.group, "fallen", text, fall, hold=_CALM_SECONDS)
        else:
            text = f"{name}: recall of {own} is no longer clearly down."
            yield State("drift", row.group, OK, text, row, hold=_CALM_SECONDS)
    score = current.scores["served"]
    if score.recent_accuracy is None or score.accuracy is None:
        return
    shown = {"tested": current.tested, "drift_at": current.drift_at, "scores": current.scores}
    accuracy = f"Accuracy is {score.recent_accuracy:.1%} of late, and {score.accuracy:.1%} in all."
    news = "the share of wrong answers has risen" if current.drift else "the drift is over"
    state = "drifting" if current.drift else OK
    yield State("drift", {}, state, f"{name}: {news}. {accuracy}", shown, hold=_CALM_SECONDS)


def learning_curves(buckets: pl.DataFrame) -> list[Curve]:
    """Each estimator's scores: up to each point, and since the point before it."""
    curves = []
    others = (name for name in (scoring.BASELINE, LIVE) if f"{name}\thits" in buckets["key"])
    for name in (*ESTIMATORS, *others):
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


def _recent_mean(
    replica: ClassifierReplica, key: str, unit: int = 1, blocks: range | None = None
) -> float | None:
    blocks = blocks or scoring.blocks_of_last(scoring.RECENT_EVENTS, replica.tested)
    events, total = sums_of(replica.sums[BLOCKS], [f"{at}\t{key}" for at in blocks]).sum(axis=1)
    return float(total / unit / events) if events else None


def _scores(replica: ClassifierReplica) -> dict[str, figures.Score]:
    ever, rankings = replica.sums[SCORES], _rankings(replica)
    return {
        name: figures.Score(
            accuracy=_mean(ever, f"{name}\thits"),
            log_loss=_mean(ever, f"{name}\tloss", unit=MILLIONTHS),
            recent_accuracy=_recent_mean(replica, f"{name}\thits"),
            recent_log_loss=_recent_mean(replica, f"{name}\tloss", MILLIONTHS),
            auc=rankings.get(name, (None, None))[0],
            average_precision=rankings.get(name, (None, None))[1],
        )
        for name in scoring.JUDGED
        if name != LIVE or f"{LIVE}\thits" in ever
    }


def _rankings(replica: ClassifierReplica) -> dict[str, tuple[float, float]]:
    """By estimator, the AUC and the average precision for the rarer of two classes."""
    active = np.flatnonzero(replica.class_counts > 0)
    if len(active) != 2:
        return {}
    rarer = group_key([replica.classes[active[::-1][replica.class_counts[active[::-1]].argmin()]]])
    bins: dict[str, dict[int, list[int]]] = {}
    for key, (events, _) in replica.sums[RANKS].items():
        name, rank, label = key.split("\t")
        highest_first = -int(rank) if label == rarer else int(rank)
        bins.setdefault(name, {}).setdefault(highest_first, [0, 0])[label != rarer] += events
    counts = {
        name: np.array([own[at] for at in sorted(own)], float).T for name, own in bins.items()
    }
    return {name: drift.ranking(*own) for name, own in counts.items() if own.sum(axis=1).min() > 0}


def _confusions(outcomes: Sums) -> list[figures.Confusion]:
    confusions = ((key.split("\t"), n) for key, (n, _) in outcomes.items())
    counted = sorted((-n, key[1], key[2]) for key, n in confusions if key[0] == "confusion")
    return [
        figures.Confusion(truth=class_of(truth), decision=class_of(decision), events=-fewest)
        for fewest, truth, decision in counted
        if truth != decision  # Merged since.
    ][:_MOST_CONFUSIONS]


def _earlier_accuracy(replica: ClassifierReplica) -> float | None:
    """Not that of all earlier events, which the first ones would hold down."""
    end = scoring.blocks_of_last(scoring.RECENT_EVENTS, replica.tested).start
    blocks = range(end - _EARLIER_EVENTS // scoring.BLOCK_EVENTS, end)
    return _recent_mean(replica, "served\thits", blocks=blocks)


def _fallen_classes(replica: ClassifierReplica) -> list[figures.FallenClass]:
    fallen, recalls = [], replica.sums[RECALLS]
    for name in replica.active_classes():
        key = group_key([name])
        ever = recalls.get(f"{scoring.EVER}\t{key}", ZERO_SUMS)
        last = (ever[0] - 1) // scoring.RECALL_EVENTS
        blocks = [f"{at}\t{key}" for at in range(last, max(last - scoring.RECALL_BLOCKS, -1), -1)]
        if blocks and (fall := drift.recall_fall(sums_of(recalls, blocks), np.array(ever, float))):
            before, now, events = fall
            fallen.append(figures.FallenClass(name=name, before=before, recent=now, events=events))
    return sorted(fallen, key=lambda one: (one.recent - one.before) * one.events)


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
    totals, sizes = replica.totals[:, replica.class_counts > 0], replica.sizes.tolist()
    return [
        figures.Feature(
            feature=field,
            values=int(sizes[table]),
            prior_weight=nb.prior_weight(totals[table], sizes[table], smoothing),
        )
        for table, field in enumerate(replica.schema.features, 1)
    ]


def _parameters(replica: ClassifierReplica) -> figures.Parameters:
    values = replica.sizes[1 : replica.schema.scored].astype(int).tolist()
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
    schema, found = replica.schema, []
    for table, pair in enumerate(schema.pairs, schema.scored):
        rows = np.flatnonzero((replica.tables == table) & (replica.seen > 0))
        names = pl.Series([replica.names[row] for row in rows.tolist()], dtype=pl.String)
        _, first, second = names.str.splitn("\t", 3).struct.unnest()
        nats = nb.conditional_information(replica.counts(rows).T, coded(first)[1], coded(second)[1])
        features = [schema.features[place] for place in pair]
        found.append(figures.Dependence(features=features, information=nats))
    return sorted(found, key=lambda pair: -pair.information)


def _common_values(replica: ClassifierReplica) -> Indices:
    """The rows of the values that may be shown, the commonest first."""
    is_value = (replica.tables > nb.PRIOR) & (replica.tables < replica.schema.scored)
    rows = np.flatnonzero(is_value & (replica.seen >= _FEWEST_EVENTS_SHOWN))
    if len(replica.active_classes()) < 2:
        return rows[:0]
    ranked = sorted(rows.tolist(), key=lambda row: (-replica.seen[row], replica.names[row]))
    return np.array(ranked[:_MOST_CANDIDATES], np.intp)


def _telling(
    replica: ClassifierReplica, rows: Indices, smoothing: float
) -> list[figures.TellingValue]:
    """The values whose class distribution differs most from the overall one (G-test)."""
    columns, seen = np.flatnonzero(replica.class_counts > 0), replica.seen
    tables = replica.tables[rows]
    counts, totals = replica.counts(rows)[:, columns], replica.totals[np.ix_(tables, columns)]
    expected = seen[rows, None] * totals / totals.sum(axis=1, keepdims=True)
    g_terms = (xlogy(counts, counts) - xlogy(counts, expected)).round(6)
    information = g_terms.sum(axis=1).round(3).tolist()
    ranked = sorted(range(len(rows)), key=lambda at: (-information[at], replica.names[rows[at]]))
    found = []
    for at in (at for at in ranked[:_MOST_TELLING] if information[at] > 0):
        best, both = g_terms[at].argmax(), [nb.PRIOR, tables[at]]
        # A model of two classes: the favoured one, and all the others as one.
        sides = np.array([columns == columns[best], columns != columns[best]], np.float64)
        held = sides @ replica.totals[both][:, columns].T
        scorer = nb.Scorer(nb.TableCounts(held[..., None], replica.sizes[both, None]), smoothing)
        own, rest = scorer.terms(sides @ counts[at, :, None], np.array([1]))[:, nb.MAP, 0]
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


def _typical(
    replica: ClassifierReplica, rows: Indices, predict: Predict
) -> dict[str, dict[str, str]]:
    """For a few classes, values on which the model decides for it."""
    schema, classes = replica.schema, replica.class_counts
    if not len(rows):
        return {}
    found: dict[str, dict[str, str]] = {}
    counts = replica.counts(rows)
    expected = replica.seen[rows, None] * classes / classes.sum()
    gains = xlogy(counts, counts) - xlogy(counts, expected)
    for column in (-gains.max(axis=0)).argsort(kind="stable")[:_TYPICAL_TRIED]:
        words: dict[int, list[str]] = {}
        best = (-gains[:, column]).argsort(kind="stable")[:_MOST_TELLING]
        for row in rows[best[gains[best, column] > 0]]:
            table, value = replica.tables[row] - 1, schema.describe(replica.names[row])[1]
            if table >= schema.first_number:
                value = f"{bin_centres(replica.bins[row]):.3g}"
            is_text = table < len(schema.texts)
            has_room = len(words.get(table, ())) < (_TYPICAL_WORDS if is_text else 1)
            if has_room and (not is_text or value in tokens_of(value)):
                words.setdefault(table, []).append(value)
        typed = {table: " ".join(own) for table, own in sorted(words.items())}
        values = [typed.get(table) for table in range(len(schema.features))]
        name = replica.classes[column]
        if typed and len(found) < _MOST_TYPICAL and predict([values])[0].decision == name:
            found[name] = {schema.features[table]: value for table, value in typed.items()}
    return found


def _class_rows(classes: list[str], replica: ClassifierReplica) -> list[figures.ClassRow]:
    if not classes:
        return []
    counts, outcomes = replica.class_counts[replica.class_counts > 0], replica.sums[OUTCOMES]
    decided = {} if replica.lacks_other_labels() else outcomes
    # One pseudo-count for each class: one for this, and one for each of the others.
    shares = rate_figures(counts, np.full(len(counts), counts.sum()), BetaPrior(2, len(counts)))
    return [
        figures.ClassRow(
            group={"class": name},
            precision=_mean(decided, f"decision\t{group_key([name])}"),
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


def _warnings(
    report: figures.ClassifierReport, replica: ClassifierReplica, settings: Classifier
) -> list[str]:
    """Their text doesn't change as counts grow, so that the log can show each only once."""
    warnings, late, max_values = [], report.late_labels, settings.max_values
    classes = replica.active_classes()
    if replica.lacks_other_labels() and settings.default_label is None:
        warnings.append(
            f'Every label so far is "{classes[0]}", and most keys have none, so '
            "it makes no decision. If no label means the other class, name that as "
            "`default_label`, with `label_within`."
        )
    costed = {name for truth, row in settings.costs.items() for name in (truth, *row)}
    for name in sorted(costed.difference(classes)) if classes else ():
        hint = did_you_mean(name, classes)
        warnings.append(f'costs names "{name}", which no event has had as its label.{hint}')
    has_expired = "expired\tkeys" in replica.sums[OUTCOMES]
    if late and (late.expired_labels or (late.waiting_labels and has_expired)):
        warnings.append(
            "Some labels found no features under their key, and taught nothing. If they came "
            "after the key had expired, keep keys for longer with `label_within` or `lateness`."
        )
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
