"""What each dashboard shows."""

from deploy.grafana.panels import (
    BYTES,
    COUNT,
    DASHED,
    DOTTED,
    NUMBER,
    PER_SECOND,
    SHARE,
    Query,
    Series,
    bars,
    board,
    figures,
    lines,
    states,
)

_WEIGHT = "The share of the MAP that the prior supplies: 100% with no data, then toward 0."
_UP = {0: ("down", "red"), 1: ("up", "green")}


def rates():
    rate, name = Series("rate_", "model", "group"), "{{model}} {{group}}"
    panels = [
        _estimates(rate, name, width=24),
        lines("Prior's weight", _WEIGHT, SHARE, Query(rate("prior_weight"), name)).min(0).max(1),
        lines("Prior's pull", "The MAP less the MLE.", SHARE, Query(rate("prior_pull"), name)),
        lines(
            "Trials",
            "The trials so far, and the further ones until the prior's weight is 5%.",
            COUNT,
            Query(rate("trials"), name),
            Query(rate("trials_to_fade"), f"{name} to fade", DASHED),
            width=8,
        ),
        lines(
            "Prior conflict",
            "The prior's chance of data this extreme. Near 0, the prior was wrong.",
            NUMBER,
            Query(rate("prior_conflict"), name),
            width=8,
        ),
        lines(
            "Risk and penalty",
            "The MLE minimises the risk, and the MAP minimises the two together.",
            NUMBER,
            Query(rate("empirical_risk"), f"{name} risk"),
            Query(rate("penalty"), f"{name} penalty", DASHED),
            width=8,
        ),
    ]
    return board("rates", "Rates and prior influence", rate, "trials", panels)


def experiments():
    arm, name = Series("experiment_", "model", "experiment", "goal"), "{{group}}"
    test = Series("experiment_", "model", "experiment")
    colours = {"undecided": "text", "better": "green", "worse": "red", "blocked": "orange"}
    verdicts = [f"{code} * {arm('verdict', verdict=word)}" for code, word in enumerate(colours)]
    panels = [
        states(
            "Verdict",
            "It holds however often you look.",
            [Query(f"max without (verdict) ({' or '.join(verdicts)})", name)],
            dict(enumerate(colours.items())),
            width=12,
        ),
        states(
            "Split",
            "Whether users are split as planned. A broken split blocks verdicts.",
            [Query(test("split_mismatch"), "{{experiment}}")],
            {0: ("as planned", "green"), 1: ("broken", "red")},
        ),
        figures("Users", "Each counts once.", COUNT, Query(test("users"), "{{experiment}}")),
        states(
            "Early warning",
            "Great harm among all users as they stand. It decides nothing: it may be slower.",
            [Query(arm("early_warning"), name)],
            {0: ("none", "green"), 1: ("harm", "red")},
            width=12,
        ),
        figures(
            "Users who still wait",
            "Only mature users are compared: those whose time to convert is over.",
            COUNT,
            Query(arm("waiting"), name),
            width=12,
        ),
        lines(
            "Difference from the control",
            "With its always-valid interval. The verdict comes when that leaves out zero.",
            SHARE,
            Query(arm("difference"), name),
            Query(f"clamp_min({arm('difference_low')}, -1)", f"{name} low", DOTTED),
            Query(f"clamp_max({arm('difference_high')}, 1)", f"{name} high", DOTTED),
        ),
        lines(
            "Evidence",
            "The log of the evidence for a difference, and the level that decides.",
            NUMBER,
            Query(arm("log_evidence"), name),
            Query(arm("log_threshold"), f"{name} decides", DASHED),
        ),
        _estimates(arm, name, width=12),
        lines("Prior's weight", _WEIGHT, SHARE, Query(arm("prior_weight"), name)).min(0).max(1),
        lines(
            "Chance to beat the control",
            "No reason to stop: it passes 95% by luck too. Go by the verdict.",
            SHARE,
            Query(arm("chance_to_beat_control"), name),
        ),
        lines(
            "Expected loss",
            "The rate that choosing this arm is expected to give up.",
            SHARE,
            Query(arm("expected_loss"), name),
        ),
    ]
    return board("experiments", "Experiments", arm, "trials", panels)


def classifiers():
    each, whole = Series("classifier_", "model", "group"), Series("classifier_", "model")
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
                Query(whole(metric), estimate),
                Query(whole(f"recent_{metric}"), f"{estimate} recent", DASHED),
            )
            for title, metric, unit in (
                ("Accuracy", "accuracy", SHARE),
                ("Log loss", "log_loss", NUMBER),
            )
        ),
        _estimates(each, name, width=12).description("Each class's share of the events."),
        lines(
            "Precision and recall",
            "Of each class, under the decisions that were served.",
            SHARE,
            Query(each("precision"), f"{name} precision"),
            Query(each("recall"), f"{name} recall", DASHED),
        ),
        lines(
            "Prior's weight by feature",
            "The share of its MAP estimates that smoothing supplies.",
            SHARE,
            Query(whole("feature_prior_weight"), "{{model}} {{feature}}"),
        ),
        bars(
            "Pairs furthest from independence",
            "Mutual information given the class, in nats. It needs `pairs`.",
            NUMBER,
            Query(f"sort_desc(topk(10, {whole('information')}))", "{{features}}"),
        ),
    ]
    return board("classifiers", "Classifiers", each, "trials", panels)


def health():
    model, store_up = Series("", "model"), "stream_bayes_store_up"
    counted, by_reason = model.per_second("events_total"), model.per_second("rejected_total")
    # A model has no series of rejects until it has had one.
    rejected = f"sum without (reason) ({by_reason})"
    panels = [
        figures(
            "Workers",
            "Those that answered the last scrape.",
            COUNT,
            Query(f"count by (job) ({store_up})", "{{job}}"),
        ),
        states("Store", "As each worker finds it.", [Query(store_up, "{{instance}}")], _UP),
        states(
            "Sources",
            "Down while any worker waits for it, or has stopped reading it.",
            [Query(f"min without (instance, model) ({model.raw('source_up')})", "{{source}}")],
            _UP,
        ),
        figures(
            "Series left out",
            "Above 0, a model's smallest rows are missing from these dashboards.",
            COUNT,
            Query(model("series_left_out"), "{{model}}"),
        ),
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
            Query("max by (job) (stream_bayes_store_bytes)", "{{job}}"),
            width=12,
        ),
        lines("Events counted", "By all workers.", PER_SECOND, Query(counted, "{{model}}")),
        lines(
            "Lag",
            "Records, or bytes of files, that each worker has yet to read.",
            COUNT,
            Query(f"max without (model) ({model.raw('source_lag')})", "{{source}} {{instance}}"),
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
                f"{model('rejected_total')} or on (job, model) 0 * {model('events_total')}",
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
    ]
    return board("health", "Health", model, "events_total", panels)


def _estimates(series, name, width):
    return lines(
        "MLE and MAP",
        "The MLE goes by the data alone. The MAP starts at the prior, and the two meet as counts "
        "grow. The dotted lines are the 95% interval.",
        SHARE,
        Query(series("estimate", estimator="mle"), f"{name} MLE", DASHED),
        Query(series("estimate", estimator="map"), f"{name} MAP"),
        Query(series("interval"), f"{name} {{{{bound}}}}", DOTTED),
        width=width,
    )


BOARDS = (rates, experiments, classifiers, health)
