"""Vowpal Wabbit's probabilities of each class, under each of several settings."""

import json
import sys

from vowpalwabbit import Workspace

work, found = json.load(sys.stdin), []
lines = [" ".join(f"{name}:{value:.6g}" for name, value in x.items()) for x in work["events"]]
classes = max(work["labels"]) + 1
for settings in work["settings"]:
    task = f"--oaa {classes} --probabilities" if classes > 2 else "--link logistic"
    wabbit = Workspace(f"--loss_function logistic {task} {settings}", quiet=True)
    found.append(chances := [])
    for at, is_label in work["steps"]:
        if is_label:
            label = work["labels"][at]
            wabbit.learn(f"{label + 1 if classes > 2 else 2 * label - 1} | {lines[at]}")
        else:
            given = wabbit.predict(f"| {lines[at]}")
            chances.append(given if classes > 2 else [1 - given, given])
json.dump(found, sys.stdout)
