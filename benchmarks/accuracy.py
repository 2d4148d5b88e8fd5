"""The classifier with no settings, against each peer at the best of its settings in hindsight."""

import json
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
from river import linear_model, optim
from sklearn.metrics import average_precision_score

from benchmarks.drift import encoded
from benchmarks.figures import heading, row, verdict
from benchmarks.labelled import DAY, numeric_sets, payments
from benchmarks.peers import installing
from stream_bayes import Classifier, Updater
from tests.conftest import PUBLIC_DATA

_RIVER = [
    *((optim.SGD, r) for r in (0.01, 0.03, 0.1)),
    *((optim.AdaGrad, r) for r in (0.1, 0.3, 1)),
]
_WABBIT = ["-l 0.2", "-l 0.5", "-l 2", "-l 8", "--adaptive -l 0.3", "--coin"]
_PUBLIC = {
    "sms": ({"label": "type", "text": "text"}, 0.0516),
    "banking77": ({"label": "category", "text": "text"}, 0.8057),
    "waimai": ({"label": "label", "text": "review"}, 0.2857),
    "mushroom": ({"label": "type"}, 0.0210),
}
"""With the log loss of `weighted` in 0.2.0."""
_SMALL, _SHUFFLES = 600, 8  # On a small set, one shuffle's luck is as large as the differences.
_PAYMENTS, _DAYS, _WAIT = 60_000, 180, 30


def run(bench):
    heading("Fraud: average precision of the answers given", "Ours", "river", "Vowpal Wabbit")
    row(*(f"{score:.3f}" for score in _fraud(payments(bench.size(_PAYMENTS), _DAYS, seed=2))))
    heading("Accuracy on numbers", "Set", "Events", "Ours", "river", "Vowpal Wabbit")
    for name, rows in numeric_sets().items():
        size = bench.size(len(rows))
        seeds = range(bench.size(_SHUFFLES) if len(rows) < _SMALL else 1)
        found = [_accuracies(rows.sample(fraction=1, shuffle=True, seed=n)[:size]) for n in seeds]
        row(name, f"{size:,}", *(f"{score:.1%}" for score in np.mean(found, axis=0)))
    heading("Log loss on public data", "Set", "Now", "0.2.0 with `weighted`", "Ratio")
    for name, (settings, before) in _PUBLIC.items() if PUBLIC_DATA.is_dir() else ():
        rows = pl.read_csv(PUBLIC_DATA / f"{name}.csv.gz", infer_schema=False)
        categories = None if "text" in settings else rows.columns[1:]
        now = _served(rows, category=categories, **settings).log_loss
        ratio = f"{now / before:.3f}, {verdict(now / before, 'at most', 1.03)}"
        row(name, f"{now:.4f}", f"{before:.4f}", ratio)


def _accuracies(rows):
    ours = _served(rows, label="y", number=rows.drop("y").columns).accuracy
    steps = [(at, is_label) for at in range(len(rows)) for is_label in (False, True)]
    return ours, *_peers(rows, steps, lambda labels, chances: (chances.argmax(1) == labels).mean())


def _served(rows, **settings):
    with Updater({"model": Classifier(**settings)}) as updater:
        updater.update(rows)
        return updater.report()["model"].scores["served"]


def _fraud(paid):
    """Each payment is judged as it is made. Scores are from the first wait's end on, when all
    have had labels of both classes. The peers get every label after that wait, in order."""
    features = paid.drop("id", "at", "known", "y")
    first = paid["at"].search_sorted(paid["at"][0] + (_WAIT + 2) * DAY)

    def precision(labels, chances):
        return average_precision_score(labels[first:] == 0, chances[first:, 0])

    model = Classifier(
        label="y",
        number=features.select(pl.col(pl.Float64)).columns,
        category=features.select(pl.col(pl.String)).columns,
        key="id",
        default_label="ok",
        label_within=f"{_WAIT}d",
    )
    disputes = paid.filter(y="fraud").select("id", "y", at="known")
    stream = pl.concat([paid.drop("y", "known"), disputes], how="diagonal").sort("at")
    ours, days = [], stream.with_columns(day=pl.col("at") // DAY).partition_by("day")
    with Updater({"model": model}, time="at") as updater:
        for day in days:
            asked = day.filter(pl.col("y").is_null()).select(features.columns)
            given = updater.predict("model", asked)
            ours.extend(given.get_column("probabilities.fraud", default=[0.0] * len(asked)))
            updater.update(day)
    times = np.concatenate([paid["at"], paid["at"] + _WAIT * DAY])
    steps = [(at % len(paid), at >= len(paid)) for at in times.argsort(kind="stable").tolist()]
    labels = (paid["y"] != "fraud").to_numpy()
    peers = _peers(features.with_columns(paid["y"]), steps, precision)
    return precision(labels, np.array(ours)[:, None]), *peers


def _peers(rows, steps, score):
    """river's best score, and Vowpal Wabbit's. A step is an event to predict, or to learn."""
    labels = np.unique(rows["y"].to_numpy(), return_inverse=True)[1]
    events = [x for x, _ in encoded((x, None) for x in rows.drop("y").iter_rows(named=True))]
    rivers = [_river(kind(rate), events, labels.tolist(), steps) for kind, rate in _RIVER]
    command = [installing.peers_python(), "-m", "benchmarks.peers.wabbit_accuracy"]
    work = {"events": events, "labels": labels.tolist(), "steps": steps, "settings": _WABBIT}
    folder = Path(__file__).parents[1]
    wabbits = subprocess.check_output(command, input=json.dumps(work).encode(), cwd=folder)
    return [
        max(score(labels, np.array(one)) for one in own) for own in (rivers, json.loads(wabbits))
    ]


def _river(optimizer, events, labels, steps):
    classes, chances = range(max(labels) + 1), []
    kind = linear_model.SoftmaxRegression if len(classes) > 2 else linear_model.LogisticRegression
    model = kind(optimizer)
    for at, is_label in steps:
        x = events[at] | {"bias": 1}
        if is_label:
            model.learn_one(x, labels[at])
        else:
            given = model.predict_proba_one(x)
            chances.append([given.get(name, 0) for name in classes])
    return chances
