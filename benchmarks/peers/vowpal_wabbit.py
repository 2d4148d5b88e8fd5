"""Vowpal Wabbit's Python API. It splits at spaces itself, and nothing is stored."""

import sys
from collections import Counter
from pathlib import Path

import orjson
from vowpalwabbit import Workspace

from benchmarks.meter import Meter

meter, classes, learned = Meter(sys.argv[2]), int(sys.argv[3]), Counter()
if classes == 2:
    options, labels = "--link logistic", {"0": -1, "1": 1}
else:
    options, labels = f"--oaa {classes} --probabilities", {str(n): n + 1 for n in range(classes)}
wabbit = Workspace(f"--loss_function logistic {options}", quiet=True)
with Path(sys.argv[1]).open("rb") as file:
    for line in file:
        event = orjson.loads(line)
        text = event["text"].lower().replace(":", " ").replace("|", " ")
        # One call does both: learning predicts first, and adds to the progressive loss.
        wabbit.learn(f"{labels[event['label']]} | {text}")
        learned[event["label"]] += 1
        meter.count()
meter.publish({label: [n, int(wabbit.get_weighted_examples())] for label, n in learned.items()})
