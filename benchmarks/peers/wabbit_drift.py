"""Vowpal Wabbit's probabilities on a stream with late labels, under each of several settings."""

import json
import sys

from vowpalwabbit import Workspace

work, found = json.load(sys.stdin), []
lines = [" ".join(f"{name}:{value:.6g}" for name, value in x.items()) for x, _ in work["events"]]
for settings in work["settings"]:
    wabbit = Workspace(f"--loss_function logistic --link logistic {settings}", quiet=True)
    found.append(chances := [])
    for at, line in enumerate(lines):
        chances.append(wabbit.predict(f"| {line}"))
        if (late := at - work["delay"]) >= 0:
            wabbit.learn(f"{1 if work['events'][late][1] else -1} | {lines[late]}")
json.dump(found, sys.stdout)
