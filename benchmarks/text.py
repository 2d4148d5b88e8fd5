"""Test-then-train on text, from JSON Lines, against river and Vowpal Wabbit."""

from benchmarks.figures import figure, heading, ratios, speeds
from benchmarks.messages import CLASSES, class_counts, messages
from benchmarks.systems import Work, ours, peer

OURS, RIVER, WABBIT = "stream-bayes", "river", "Vowpal Wabbit"
CLASSIFIER = {"classifiers.text": {"label": "label", "text": "text"}}
UNWEIGHTED = {name: settings | {"weighted": False} for name, settings in CLASSIFIER.items()}
# river is given only the first tenth, since its speed doesn't change after that.
_RIVERS_SHARE = 10


def run(bench):
    for classes, count in zip(CLASSES, (300_000, 40_000), strict=True):
        results = _race(bench, messages(bench.size(count), classes), classes)
        heading(f"Text, test-then-train, {classes} classes")
        speeds(results)
        figure("stream-bayes ÷ river", ratios(results[OURS], results[RIVER]), "at least", 20)
        figure(
            "stream-bayes ÷ Vowpal Wabbit", ratios(results[OURS], results[WABBIT]), "at least", 1
        )


def _race(bench, events, classes):
    first = events.head(len(events) // _RIVERS_SHARE)
    with bench.file(events) as path, bench.file(first) as short_path:
        work = Work(path, len(events), class_counts(events))
        short_work = Work(short_path, len(first), class_counts(first))
        return bench.race(
            {
                OURS: lambda: ours(work, CLASSIFIER),
                "`weighted = false`": lambda: ours(work, UNWEIGHTED),
                RIVER: lambda: peer("river_text", short_work),
                WABBIT: lambda: peer("vowpal_wabbit", work, classes),
            }
        )
