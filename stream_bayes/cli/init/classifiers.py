"""Drafting a classifier: from events with a label, and text or many categories."""

from stream_bayes.cli.init.sample import GUESS, Sample, Section, Setting, first, status, yes_or_no

_LABEL_NAME = r"label|class|category|type|intent|topic|team|target|sentiment"
_MANY_FIELDS = 6


def classifier(sample: Sample) -> list[Section]:
    categories = list(sample.usable("category", "yes or no"))
    labels = [field for field in categories if field.is_usual and len(field.values) > 1]
    if not (label := first(labels, _LABEL_NAME, rf".*({_LABEL_NAME})")):
        return []
    has_outcome = status(sample) or yes_or_no(sample, named=True)
    if texts := [field.name for field in sample.usable("text") if field.is_usual]:
        features = Setting("text", texts)
    elif len(categories) == len(sample.fields) >= _MANY_FIELDS and not has_outcome:
        features = Setting("category", [field.name for field in categories if field is not label])
    else:
        return []
    settings = [
        Setting("label", label.name, f"The true class. {GUESS}"),
        features,
    ]
    return [Section("classifiers.main", "Learns each event's class.", settings)]
