"""The dashboard of rates."""

from functools import partial

from deploy.grafana.common import (
    BUSIEST,
    ESTIMATES,
    JOB,
    WEIGHT,
    estimates,
    left_out,
    weights,
    worst_first,
)
from deploy.grafana.panels import (
    ALARM,
    COUNT,
    DASHED,
    FEW,
    MAP,
    MLE,
    NUMBER,
    PRIOR,
    SHARE,
    Few,
    Query,
    Series,
    bars,
    board,
    choice,
    figures,
    lines,
    states,
    with_band,
    with_marks,
)


def rates():
    model, each = Series("rate_", "model"), Series("rate_", "model", keep=["group"])
    busiest, surprising = Few(each, "trials"), Few(each, "prior_conflict", "bottomk")
    pools = Few(Series("rate_", "model", keep=["pool"]), "fitted_prior_groups")
    name, maps = "{{model}} {{group}}", each("estimate", estimator="map")
    weight = partial(model, "groups_prior_weight")
    panels = [
        *_story(Series("rate_", "model", "group")),
        figures("Groups", "All that the model has.", COUNT, Query(model("groups"), "{{model}}")),
        figures(
            "Mean weight of the prior",
            "Over all groups, exported or not.",
            SHARE,
            Query(weight(statistic="mean"), "{{model}}"),
        ),
        figures(
            "Faded",
            "The share of all groups in which the prior's weight is 5% or less.",
            SHARE,
            Query(model("faded_share"), "{{model}}"),
        ),
        left_out(),
        *_alarms(model, each, Series("rate_", "model", "group")),
        with_band(
            lines(
                "Prior's weight over all groups",
                WEIGHT,
                SHARE,
                Query(weight(statistic="mean"), "mean", colour=PRIOR),
                Query(weight(statistic="median"), "median", DASHED, PRIOR),
                Query(weight(statistic="p10"), "10th percentile", colour=PRIOR),
                Query(weight(statistic="p90"), "10th to 90th percentile", colour=PRIOR),
                width=8,
            )
            .min(0)
            .max(1),
            low="10th percentile",
            high="10th to 90th percentile",
        ),
        lines(
            "Fitted prior's mean",
            f"Where a new group starts, in the {FEW} largest pools.",
            SHARE,
            Query(pools("fitted_prior_mean"), "{{model}} {{pool}}"),
            width=8,
        ).no_value("No prior is fitted"),
        lines(
            "Fitted prior's strength",
            "The trials that it is worth. The more alike its groups are, the more.",
            NUMBER,
            Query(pools("fitted_prior_strength"), "{{model}} {{pool}}"),
            width=8,
        ).no_value("No prior is fitted"),
        *(
            bars(title, "Among the exported groups.", SHARE, Query(ranked, name))
            for title, ranked in (
                ("Highest MAP", f"sort_desc(topk({FEW}, {maps}))"),
                ("Lowest MAP", f"sort(bottomk({FEW}, {maps}))"),
            )
        ),
        estimates(busiest, name),
        weights(busiest, name),
        lines(
            "Prior conflict",
            f"The prior's chance of data this extreme, in the {FEW} groups where it is least. "
            "Near 0, the prior was wrong.",
            NUMBER,
            Query(surprising("prior_conflict"), name),
        ),
        lines(
            "Prior's pull",
            "The MAP less the MLE, in those groups.",
            SHARE,
            Query(surprising("prior_pull"), name),
        ),
        lines(
            "Trials",
            "The trials so far, and the further ones until the prior's weight is 5%. With "
            "`within`, also the units that are waiting to count." + BUSIEST,
            COUNT,
            Query(busiest("trials"), name),
            Query(busiest("trials_to_fade"), f"{name} to fade", DASHED),
            Query(busiest("waiting"), f"{name} waiting", DASHED),
        ),
        lines(
            "Risk and penalty",
            "The MLE minimises the risk, and the MAP minimises the two together." + BUSIEST,
            NUMBER,
            Query(busiest("empirical_risk"), f"{name} risk"),
            Query(busiest("penalty"), f"{name} penalty", DASHED),
        ),
    ]
    trials = "stream_bayes_rate_trials"
    chosen = [
        choice("job", JOB),
        choice("model", trials, "job"),
        # It has no All, which would repeat the first row thousands of times.
        choice("group", trials, "job", "model").multi(True),
    ]
    return board("rates", "Rates and prior influence", chosen, panels)


def _story(chosen):
    """Side by side, and once more below for each further group that is chosen."""
    story = lines(
        "MLE, MAP and prior: $model $group",
        f"{ESTIMATES} The band is the 95% interval.",
        SHARE,
        Query(chosen("estimate", estimator="mle"), "MLE", colour=MLE),
        Query(chosen("estimate", estimator="map"), "MAP", colour=MAP),
        Query(chosen("prior_rate"), "prior", DASHED, PRIOR),
        Query(chosen("interval", bound="low"), "95% interval, low", colour=MAP),
        Query(chosen("interval", bound="high"), "95% interval", colour=MAP),
        width=16,
    )
    weight = lines(
        "Prior's weight: $model $group",
        WEIGHT,
        SHARE,
        Query(chosen("prior_weight"), "prior's weight", colour=PRIOR),
        width=8,
    )
    panels = (
        with_band(story, "95% interval, low", "95% interval"),
        weight.min(0).max(1).fill_opacity(30),
    )
    return [panel.repeat("group").repeat_direction("v") for panel in panels]


def _alarms(model, each, chosen):
    only_past = 'Only with prior = "past"'
    kinds = {1: ("high", "orange"), 2: ("volume", "red"), 3: ("silent", "red"), 4: ("low", "red")}

    def worst(metric):
        codes = (f"{code} * {each(metric, alarm=word)}" for code, (word, _) in kinds.items())
        return [Query(worst_first(" or ".join(codes)), "{{model}} {{group}}")]

    mle = chosen("estimate", estimator="mle")
    window = lines(
        "Against its usual band: $model $group",
        "The current window's rate, and the band in which its past at that time of day and of week "
        "raises no alarm.",
        SHARE,
        Query(f"{mle} and {chosen('usual')}", "rate", colour=MLE),
        Query(chosen("usual"), "usual", DASHED, PRIOR),
        Query(chosen("usual_band", bound="low"), "usual band, low", colour=PRIOR),
        Query(chosen("usual_band", bound="high"), "usual band", colour=PRIOR),
        # A silent group has no rate, so it is marked at 0.
        Query(f"({mle} and {chosen('alarm')}) or 0 * {chosen('alarm')}", "alarm", colour=ALARM),
        width=16,
    )
    volume = lines(
        "Against its usual trials: $model $group",
        "The current window's trials. Under a third of the usual is an alarm.",
        COUNT,
        Query(f"{chosen('trials')} and {chosen('usual_trials')}", "trials", colour=MLE),
        Query(chosen("usual_trials"), "usual", DASHED, PRIOR),
        width=8,
    )
    window = with_marks(with_band(window, "usual band, low", "usual band"), "alarm")
    return [
        states(
            "Incidents",
            "One for each cause, named by its slice. No name means all groups.",
            worst("incident"),
            kinds,
            width=12,
        ).no_value("None"),
        figures(
            "Successes lost",
            "Under the usual, since each incident began.",
            COUNT,
            Query(worst_first(each("incident_lost")), "{{model}} {{group}}"),
            width=12,
        ).no_value("None"),
        figures(
            "Groups in alarm",
            "Of all groups, exported or not.",
            COUNT,
            Query(model("groups_in_alarm"), "{{model}}"),
        ).no_value(only_past),
        states(
            "Alarms",
            "The groups in those incidents that are far from their own past. Choose one above.",
            worst("alarm"),
            kinds,
            width=18,
        ).no_value("None"),
        *(
            one.no_value(only_past).repeat("group").repeat_direction("v")
            for one in (window, volume)
        ),
    ]
