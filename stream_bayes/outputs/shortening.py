"""A model's report with only its largest groups, for where all of them would be too many."""

from collections import defaultdict

import msgspec

from stream_bayes.report import ModelReport


def shortened(model: ModelReport, most: int) -> ModelReport:
    """The rows with most trials, in their order. An experiment's rows stay together."""
    together: defaultdict[object, list[int]] = defaultdict(list)
    for place, row in enumerate(model.rows):
        together[row.group["experiment"] if "experiment" in row.own_labels else place].append(place)
    trials = [row.size for row in model.rows]
    kept: list[int] = []
    for places in sorted(together.values(), key=lambda places: -sum(trials[at] for at in places)):
        if len(kept) < most:
            kept += places
    if len(kept) == len(model.rows):
        return model
    warning = f"Of {len(model.rows):,} rows, these are the {len(kept):,} with most trials."
    rows = [model.rows[place] for place in sorted(kept)]
    return msgspec.structs.replace(model, rows=rows, warnings=[*model.warnings, warning])
