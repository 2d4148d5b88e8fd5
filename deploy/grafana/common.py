"""What several dashboards share."""

from deploy.grafana.panels import (
    COUNT,
    DASHED,
    FEW,
    SHARE,
    Query,
    Series,
    any_of,
    choice,
    figures,
    lines,
)

WEIGHT = "The share of the MAP that the prior supplies: 100% with no data, then toward 0."
ESTIMATES = (
    "The MLE goes by the data alone. The MAP starts at the prior, and the two meet as counts grow."
)
BUSIEST = f" For the {FEW} rows with most trials."
JOB = "stream_bayes_store_up"
_TILES = 12


def estimates(rows, name):
    return lines(
        "MLE and MAP",
        ESTIMATES + BUSIEST,
        SHARE,
        Query(rows("estimate", estimator="mle"), f"{name} MLE", DASHED),
        Query(rows("estimate", estimator="map"), f"{name} MAP"),
    )


def weights(rows, name):
    query = Query(rows("prior_weight"), name)
    return lines("Prior's weight", WEIGHT + BUSIEST, SHARE, query).min(0).max(1)


def left_out():
    return figures(
        "Series left out",
        "Above 0, some quiet groups are not exported, and can't be chosen. Raise `max_series`.",
        COUNT,
        Query(Series("", "model")("series_left_out"), "{{model}}"),
    )


def worst_first(states):
    """As many tiles as can be read, with those in the highest state first."""
    return f"sort_desc(topk({_TILES}, {states}))"


def variables(metric, *names):
    """The job, and then variables of which each narrows the next."""
    narrowing = (any_of(name, metric, *names[:at]) for at, name in enumerate(names))
    return [choice("job", JOB), *narrowing]
