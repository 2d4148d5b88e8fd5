"""river's BagOfWords and MultinomialNB. A text is split only once, and nothing is stored."""

import json
import sys
from pathlib import Path

from river.feature_extraction import BagOfWords
from river.naive_bayes import MultinomialNB

from benchmarks.meter import Meter

meter, bag, model = Meter(sys.argv[2]), BagOfWords(), MultinomialNB()
with Path(sys.argv[1]).open(encoding="utf-8") as file:
    for line in file:
        event = json.loads(line)
        words = bag.transform_one(event["text"])
        model.predict_proba_one(words)
        model.learn_one(words, event["label"])
        meter.count()
meter.publish({label: [n, meter.seen] for label, n in model.class_counts.items()})
