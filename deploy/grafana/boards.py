"""What each dashboard shows."""

from functools import partial

from deploy.grafana.panels import (
    BYTES,
    COUNT,
    DASHED,
    DOTTED,
    FEW,
    MAP,
    MLE,
    NUMBER,
    PER_SECOND,
    PRIOR,
    SECONDS,
    SHARE,
    Few,
    Query,
    Series,
    any_of,
    bars,
    board,
    choice,
    figures,
    lines,
    states,
    with_band,
)

_WEIGHT = "The share of the MAP that the prior supplies: 100% with no data, then toward 0."
_ESTIMATES = (
    "The MLE goes by the data alone. The MAP starts at the prior, and the two meet as counts grow."
)
_BUSIEST = f" For the {FEW} rows with most trials."
_UP = {0: ("down", "red"), 1: ("up", "green")}
_JOB = "stream_bayes_store_up"
_TILES = 12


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
        _left_out(),
        with_band(
            lines(
                "Prior's weight over all groups",
                _WEIGHT,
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
        _estimates(busiest, name),
        _weights(busiest, name),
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
            "The trials so far, and the further ones until the prior's weight is 5%." + _BUSIEST,
            COUNT,
            Query(busiest("trials"), name),
            Query(busiest("trials_to_fade"), f"{name} to fade", DASHED),
        ),
        lines(
            "Risk and penalty",
            "The MLE minimises the risk, and the MAP minimises the two together." + _BUSIEST,
            NUMBER,
            Query(busiest("empirical_risk"), f"{name} risk"),
            Query(busiest("penalty"), f"{name} penalty", DASHED),
        ),
    ]
    trials = "stream_bayes_rate_trials"
    variables = [
        choice("job", _JOB),
        choice("model", trials, "job"),
        # It has no All, which would repeat the first row thousands of times.
        choice("group", trials, "job", "model").multi(True),
    ]
    return board("rates", "Rates and prior influence", variables, panels)


def experiments():
    every = Series("experiment_", "model", "experiment", "goal", keep=["group"])
    test, name = Series("experiment_", "model", "experiment"), "{{group}}"
    # A control has no evidence, so the second leaves the controls out.
    arm, variant = Few(every, "trials"), Few(every, "log_evidence")
    strongest = f" For the {FEW} variants with most evidence."
    colours = {"undecided": "text", "better": "green", "blocked": "orange", "worse": "red"}
    verdicts = [f"{code} * {every('verdict', verdict=word)}" for code, word in enumerate(colours)]
    verdicts.reverse()  # While workers disagree, `or` keeps the first.
    panels = [
        states(
            "Verdict",
            "It holds however often you look.",
            [Query(_worst_first(" or ".join(verdicts)), name)],
            dict(enumerate(colours.items())),
            width=12,
        ),
        states(
            "Split",
            "Whether users are split as planned. A broken split blocks verdicts.",
            [Query(_worst_first(test("split_mismatch")), "{{experiment}}")],
            {0: ("as planned", "green"), 1: ("broken", "red")},
        ),
        figures(
            "Users",
            "Each counts once.",
            COUNT,
            Query(_worst_first(test("users")), "{{experiment}}"),
        ),
        states(
            "Early warning",
            "Great harm among all users as they stand. It decides nothing: it may be slower.",
            [Query(_worst_first(every("early_warning")), name)],
            {0: ("none", "green"), 1: ("harm", "red")},
            width=12,
        ),
        figures(
            "Users who still wait",
            "Only mature users are compared: those whose time to convert is over.",
            COUNT,
            Query(_worst_first(every("waiting")), name),
            width=12,
        ),
        lines(
            "Difference from the control",
            "With its always-valid interval, which decides once it leaves out zero." + strongest,
            SHARE,
            Query(variant("difference"), name),
            Query(f"clamp_min({variant('difference_low')}, -1)", f"{name} low", DOTTED),
            Query(f"clamp_max({variant('difference_high')}, 1)", f"{name} high", DOTTED),
        ),
        lines(
            "Evidence",
            "The log of the evidence for a difference, and the level that decides." + strongest,
            NUMBER,
            Query(variant("log_evidence"), name),
            Query(variant("log_threshold"), f"{name} decides", DASHED),
        ),
        _estimates(arm, name),
        _weights(arm, name),
        lines(
            "Chance to beat the control",
            "No reason to stop: it passes 95% by luck too." + strongest,
            SHARE,
            Query(variant("chance_to_beat_control"), name),
        ),
        lines(
            "Expected loss",
            "The rate that choosing this arm is expected to give up." + _BUSIEST,
            SHARE,
            Query(arm("expected_loss"), name),
        ),
    ]
    variables = _variables("stream_bayes_experiment_trials", "model", "experiment", "goal")
    return board("experiments", "Experiments", variables, panels)


def classifiers():
    whole = Series("classifier_", "model")
    each = Few(Series("classifier_", "model", "group"), "successes")
    features = Few(Series("classifier_", "model", keep=["feature"]), "feature_prior_weight")
    commonest = f" For the {FEW} commonest of the chosen classes."
    estimate, name = "{{model}} {{estimator}}", "{{model}} {{group}}"
    scored = "Each event is scored before it is learned. Recent is about the last 1,000."
    panels = [
        states(
            "Drift",
            "Whether the share of errors has risen.",
            [Query(whole("drift"), "{{model}}")],
            {0: ("steady", "green"), 1: ("drifting", "red")},
        ),
        figures("Labelled events", scored, COUNT, Query(whole("tested"), "{{model}}")),
        figures(
            "Calibration error",
            "The mean gap between served confidence and accuracy.",
            SHARE,
            Query(whole("calibration_error"), "{{model}}"),
        ),
        figures("Vocabulary", "Values held.", COUNT, Query(whole("vocabulary"), "{{model}}")),
        *(
            lines(
                title,
                scored,
                unit,
                Query(whole(metric, "estimator"), estimate),
                Query(whole(f"recent_{metric}", "estimator"), f"{estimate} recent", DASHED),
            )
            for title, metric, unit in (
                ("Accuracy", "accuracy", SHARE),
                ("Log loss", "log_loss", NUMBER),
            )
        ),
        _estimates(each, name).description("Each class's share of the events." + commonest),
        lines(
            "Precision and recall",
            "Of each class, under the decisions that were served." + commonest,
            SHARE,
            Query(each("precision"), f"{name} precision"),
            Query(each("recall"), f"{name} recall", DASHED),
        ),
        lines(
            "Prior's weight by feature",
            f"The share of its MAP estimates that smoothing supplies. For the {FEW} highest.",
            SHARE,
            Query(features("feature_prior_weight"), "{{model}} {{feature}}"),
        ),
        bars(
            "Pairs furthest from independence",
            "Mutual information given the class, in nats. It needs `pairs`.",
            NUMBER,
            Query(f"sort_desc(topk(10, {whole('information', 'features')}))", "{{features}}"),
        ),
    ]
    variables = _variables("stream_bayes_classifier_trials", "model", "group")
    return board("classifiers", "Classifiers", variables, panels)


def health():
    model, job, worker = Series("", "model"), Series(""), Series("", keep=["instance"])
    store_up, counted = worker("store_up"), model.per_second("events_total")
    by_reason = model.per_second("rejected_total", "reason")
    requests = worker.per_second("http_requests_total", "route", "method", "status")
    durations = worker.per_second("http_request_duration_seconds_bucket", "route", "le")
    process = "process_{}{{job=~`${{job:regex}}`}}".format
    # A model has no series of rejects until it has had one.
    rejected = f"sum by (job, model) ({by_reason})"
    panels = [
        figures(
            "Workers",
            "Those that answered the last scrape, by version.",
            COUNT,
            Query(f"count by (version) ({worker('build_info', 'version')})", "{{version}}"),
        ),
        states("Store", "As each worker finds it.", [Query(store_up, "{{instance}}")], _UP),
        states(
            "Sources",
            "Down while any worker waits for it, or has stopped reading it.",
            [Query(f"min by (job, source) ({model.raw('source_up')})", "{{source}}")],
            _UP,
        ),
        _left_out(),
        states(
            "Models",
            "Down once a model has stopped counting. Its report says why.",
            [Query(model("model_up"), "{{model}}")],
            _UP,
            width=12,
        ),
        figures(
            "Store size",
            "Ids and users stay for good, unless `lateness` is set.",
            BYTES,
            Query(job("store_bytes"), "{{job}}"),
            width=12,
        ),
        lines("Events counted", "By all workers.", PER_SECOND, Query(counted, "{{model}}")),
        lines(
            "Lag",
            "Records, or bytes of files, that each worker has yet to read.",
            COUNT,
            Query(worker.once(model.raw("source_lag"), "source"), "{{source}} {{instance}}"),
        ),
        lines(
            "Share rejected",
            "Of the events that were for the model.",
            SHARE,
            Query(f"({rejected} > 0) / ({rejected} + {counted}) or 0 * {counted}", "{{model}}"),
            width=8,
        ),
        lines(
            "Rejects by reason",
            "`stream-bayes rejects CONFIG` shows the events.",
            COUNT,
            Query(
                f"{model('rejected_total', 'reason')} or on (model) 0 * {model('events_total')}",
                "{{model}} {{reason}}",
            ),
            width=8,
        ),
        lines(
            "Repeated and late events",
            "An id that had been seen counts once. A late event still counts.",
            PER_SECOND,
            Query(model.per_second("duplicates_total"), "{{model}} repeated"),
            Query(model.per_second("late_total"), "{{model}} late", DASHED),
            width=8,
        ),
        lines(
            "Requests",
            "Over HTTP, to all workers, by status.",
            PER_SECOND,
            Query(f"sum by (status) ({requests})", "{{status}}"),
        ),
        lines(
            "Time to answer",
            "The 99th percentile, for each route that was called.",
            SECONDS,
            Query(f"histogram_quantile(0.99, sum by (route, le) ({durations})) > 0", "{{route}}"),
        ),
        lines(
            "CPU",
            "The share of one core that each worker takes.",
            SHARE,
            Query(
                worker.once(f"rate({process('cpu_seconds_total')}[$__rate_interval])"),
                "{{instance}}",
            ),
        ),
        lines(
            "Memory",
            "Resident, for each worker.",
            BYTES,
            Query(worker.once(process("resident_memory_bytes")), "{{instance}}"),
        ),
    ]
    return board("health", "Health", _variables("stream_bayes_events_total", "model"), panels)


def _story(chosen):
    """Side by side, and once more below for each further group that is chosen."""
    estimates = lines(
        "MLE, MAP and prior: $model $group",
        f"{_ESTIMATES} The band is the 95% interval.",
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
        _WEIGHT,
        SHARE,
        Query(chosen("prior_weight"), "prior's weight", colour=PRIOR),
        width=8,
    )
    panels = (
        with_band(estimates, "95% interval, low", "95% interval"),
        weight.min(0).max(1).fill_opacity(30),
    )
    return [panel.repeat("group").repeat_direction("v") for panel in panels]


def _estimates(rows, name):
    return lines(
        "MLE and MAP",
        _ESTIMATES + _BUSIEST,
        SHARE,
        Query(rows("estimate", estimator="mle"), f"{name} MLE", DASHED),
        Query(rows("estimate", estimator="map"), f"{name} MAP"),
    )


def _weights(rows, name):
    weights = Query(rows("prior_weight"), name)
    return lines("Prior's weight", _WEIGHT + _BUSIEST, SHARE, weights).min(0).max(1)


def _left_out():
    return figures(
        "Series left out",
        "Above 0, some quiet groups are not exported, and can't be chosen. Raise `max_series`.",
        COUNT,
        Query(Series("", "model")("series_left_out"), "{{model}}"),
    )


def _worst_first(states):
    """As many tiles as can be read, with those in the highest state first."""
    return f"sort_desc(topk({_TILES}, {states}))"


def _variables(metric, *names):
    """The job, and then variables of which each narrows the next."""
    narrowing = (any_of(name, metric, "job", *names[:at]) for at, name in enumerate(names))
    return [choice("job", _JOB), *narrowing]


BOARDS = (rates, experiments, classifiers, health)
