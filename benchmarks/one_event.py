"""One event at a time, in this process, against river's BagOfWords and MultinomialNB."""

import time
from functools import partial

from river.feature_extraction import BagOfWords
from river.naive_bayes import MultinomialNB

from benchmarks.figures import figure, heading
from benchmarks.messages import CLASSES, messages
from stream_bayes import Classifier, Updater
from stream_bayes.river import NaiveBayes

# By ours, the call of river's that does its job.
RIVALS = {
    "`Updater.predict`": "river's `predict_proba_one`",
    "`NaiveBayes.predict_proba_one`": "river's `predict_proba_one`",
    "`NaiveBayes.learn_one`": "river's `learn_one`",
}


def run(bench):
    for classes, count in zip(CLASSES, (10_000, 1_000), strict=True):
        taught = bench.size(10_000)
        events = messages(taught + bench.size(count), classes).to_dicts()
        rounds = [_speeds(events[:taught], events[taught:]) for _ in range(bench.rounds)]
        heading(f"One text at a time, {classes} classes")
        for name in rounds[0]:
            figure(name, [speeds[name] for speeds in rounds])
        for name, rival in RIVALS.items():
            figure(f"{name} ÷ river", [one[name] / one[rival] for one in rounds], "at least", 1)


def _speeds(known, new):
    """Calls per CPU-second on new events, by models that have learned the known ones."""
    # river's pipeline costs more than these two calls, so it is left out.
    bag, theirs, ours = (
        BagOfWords(on="text"),
        MultinomialNB(),
        NaiveBayes(text="text", weighted=False),
    )
    with Updater({"text": Classifier(label="label", text="text")}) as updater:
        predicting = {
            "`Updater.predict`": partial(updater.predict, "text"),
            "`NaiveBayes.predict_proba_one`": ours.predict_proba_one,
            "river's `predict_proba_one`": lambda x: theirs.predict_proba_one(bag.transform_one(x)),
        }
        learning = {
            "`NaiveBayes.learn_one`": ours.learn_one,
            "river's `learn_one`": lambda x, y: theirs.learn_one(bag.transform_one(x), y),
        }
        updater.update(known)
        updater.predict("text", {})  # The first prediction loads the counts.
        for learn in learning.values():
            _speed(learn, _lessons(known))
        lessons = _lessons(new)
        questions = [(x,) for x, _ in lessons]
        speeds = {name: _speed(predict, questions) for name, predict in predicting.items()}
        return speeds | {name: _speed(learn, lessons) for name, learn in learning.items()}


def _lessons(events):
    return [({"text": event["text"]}, event["label"]) for event in events]


def _speed(call, calls):
    began = time.process_time()
    for arguments in calls:
        call(*arguments)
    return len(calls) / (time.process_time() - began)
