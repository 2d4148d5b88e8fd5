"""The dashboard of classifiers."""

from deploy.grafana.common import estimates, variables
from deploy.grafana.panels import (
    COUNT,
    DASHED,
    FEW,
    NUMBER,
    PRIOR,
    SHARE,
    Few,
    Query,
    Series,
    bars,
    board,
    figures,
    lines,
    states,
)


def classifiers():
    whole = Series("classifier_", "model")
    each = Few(Series("classifier_", "model", "group"), "successes")
    features = Few(Series("classifier_", "model", keep=["feature"]), "feature_prior_weight")
    commonest = f" For the {FEW} commonest of the chosen classes."
    estimate, name = "{{model}} {{estimator}}", "{{model}} {{group}}"
    scored = (
        "Each event is scored before it is learned. Recent is about the last 1,000. `served` is "
        "the weighted model, or else the calibrated MAP; `live` is what callers really got."
    )
    panels = [
        states(
            "Drift",
            "Whether the share of errors has risen.",
            [Query(whole("drift"), "{{model}}")],
            {0: ("steady", "green"), 1: ("drifting", "red")},
        ),
        figures(
            "Fallen classes",
            "Those whose recall has clearly fallen. The report names them.",
            COUNT,
            Query(whole("fallen_classes"), "{{model}}"),
        ),
        figures("Labelled events", scored, COUNT, Query(whole("tested"), "{{model}}")),
        figures(
            "Calibration error",
            "The mean gap between served confidence and accuracy.",
            SHARE,
            Query(whole("calibration_error"), "{{model}}"),
        ),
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
        lines(
            "Average precision and AUC",
            "How well the rarer of two classes is ranked, over all events.",
            SHARE,
            Query(whole("average_precision", "estimator"), estimate),
            Query(whole("auc", "estimator"), f"{estimate} AUC", DASHED),
        ).no_value("Only with two classes"),
        lines(
            "Challengers",
            "A challenger's log loss less the other model's on the same events, with its "
            "always-valid interval. Below zero, the challenger is better.",
            NUMBER,
            Query(whole("compared_difference"), "{{model}}"),
            Query(whole("compared_low"), "{{model}} low", DASHED),
            Query(whole("compared_high"), "{{model}} high", DASHED),
        ).no_value("Only with `labels_of`"),
        bars(
            "The commonest mistakes",
            "Events, by their label and the decision.",
            COUNT,
            Query(
                f"sort_desc(topk(10, {whole('confusions', 'truth', 'decision')}))",
                "{{truth}} as {{decision}}",
            ),
        ),
        lines("Vocabulary", "Values held.", COUNT, Query(whole("vocabulary"), "{{model}}")),
        lines(
            "Naive Bayes' share",
            "How much of the weighted model's recent answers is still its naive Bayes prior.",
            SHARE,
            Query(whole("naive_bayes_share"), "{{model}}", colour=PRIOR),
        )
        .min(0)
        .max(1)
        .no_value("Only with `weighted`"),
        lines(
            "Abstained",
            "The share of events handed to a person.",
            SHARE,
            Query(whole("abstained"), "{{model}}"),
        ).no_value("Only with `abstain`"),
        estimates(each, name).description("Each class's share of the events." + commonest),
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
    chosen = variables("stream_bayes_classifier_trials", "model", "group")
    return board("classifiers", "Classifiers", chosen, panels)
