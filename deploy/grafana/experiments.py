"""The dashboard of experiments: decisions first, then lifts, then each arm."""

from deploy.grafana.common import estimates, variables, weights, worst_first
from deploy.grafana.panels import (
    COUNT,
    DASHED,
    DATE,
    DOTTED,
    FEW,
    NUMBER,
    POINTS,
    SHARE,
    Few,
    Query,
    Series,
    board,
    figures,
    lines,
    states,
)

_NAME = "{{group}}"
_STRONGEST = f" For the {FEW} variants with most evidence."
# From the calmest to the most urgent.
_DECISIONS = {
    "wait": "text",
    "keep_control": "blue",
    "ship": "green",
    "blocked": "orange",
    "roll_back": "red",
}
_VERDICTS = {"undecided": "text", "better": "green", "blocked": "orange", "worse": "red"}
_TO_MEND = {
    "dates": "log times, or lengthen within",
    "before": "mend what is logged before the exposure",
    "repeats": "send events once, or set once_per",
    "amounts": "log amounts as numbers in one unit",
    "lost": "mend the rejected or misspelt events",
    "stalled": "restore the arm's events",
    "crossovers": "keep each user in one variant",
    "ramp": "declare the phases",
    "split": "mend the assignment, or declare split",
}


def experiments():
    test = Series("experiment_", "model", "experiment")
    every = Series("experiment_", "model", "experiment", "goal", keep=["group"])
    panels = [*_decisions(test, every), *_comparisons(every), *_arms(every)]
    chosen = variables("stream_bayes_experiment_trials", "model", "experiment", "goal")
    return board("experiments", "Experiments", chosen, panels)


def _decisions(test, every):
    def count(title, meaning, metric):
        return figures(title, meaning, COUNT, Query(worst_first(test(metric)), "{{experiment}}"))

    failed = " or ".join(
        f"{code} * {test('check', 'check', 'goal', check=name, state='failed')}"
        for code, name in enumerate(_TO_MEND, 1)
    )
    checks = f"{failed} or on (job, model, experiment) 0 * {test('check')}"
    return [
        _words(
            "Decision",
            "Those that need attention come first. The page gives the reason.",
            test,
            _DECISIONS,
            "{{experiment}}",
        ),
        figures(
            "Variant to ship",
            "Where the decision is to ship.",
            COUNT,
            Query(worst_first(test("winner", "winner")), "{{experiment}}: {{winner}}"),
        )
        .text_mode("name")
        .no_value("None yet"),
        states(
            "Checks",
            "One that fails blocks the decision, and says what to mend. The page has the figures.",
            [Query(worst_first(checks), "{{experiment}} {{check}} {{goal}}")],
            {0: ("all pass", "green")}
            | {code: (mend, "red") for code, mend in enumerate(_TO_MEND.values(), 1)},
        ),
        _words(
            "Verdict", "On each goal. It holds however often you look.", every, _VERDICTS, _NAME
        ),
        states(
            "Harm",
            "Great harm to mature users is `harmful`. Among all users as they stand, it is an "
            "early warning, which decides nothing: the variant may only be slower.",
            [
                Query(
                    worst_first(f"2 * ({every('harmful')} == 1) or {every('early_warning')}"), _NAME
                )
            ],
            {0: ("none", "green"), 1: ("early warning", "orange"), 2: ("harmful", "red")},
            width=12,
        ),
        count("Users", "Each person counts once.", "users"),
        count("Users to go", "The planned size, less the mature users.", "users_to_go").no_value(
            "No planned size"
        ),
        figures(
            "Result is final",
            "When the planned users will be mature at this pace, or the last window closes.",
            DATE,
            Query(worst_first(f"1000 * {test('ends_at_seconds')}"), "{{experiment}}"),
        ).no_value("No end is known"),
        figures(
            "Users who still wait",
            "Only mature users are compared: those whose time to convert is over.",
            COUNT,
            Query(worst_first(every("waiting")), _NAME),
        ),
    ]


def _comparisons(every):
    # A control has no evidence, so this leaves the controls out.
    variant = Few(every, "log_evidence")
    return [
        lines(
            "Lift, MLE and MAP",
            "A winner's measured lift is too large, and the MAP allows for that." + _STRONGEST,
            SHARE,
            Query(variant("lift"), f"{_NAME} MLE", DASHED),
            Query(variant("lift_map"), f"{_NAME} MAP"),
        ),
        lines(
            "Weight of the lift's prior",
            "The share of the lift's MAP that its prior supplies." + _STRONGEST,
            SHARE,
            Query(variant("lift_prior_weight"), _NAME),
        )
        .min(0)
        .max(1),
        lines(
            "Lift's always-valid interval",
            "It decides once it leaves out zero, and a `margin` is held against it." + _STRONGEST,
            SHARE,
            Query(f"clamp_min({variant('relative_low')}, -1)", f"{_NAME} low", DOTTED),
            Query(f"clamp_max({variant('relative_high')}, 3)", f"{_NAME} high", DOTTED),
        ),
        lines(
            "Evidence",
            "The log of the evidence for a difference, and the level that decides." + _STRONGEST,
            NUMBER,
            Query(variant("log_evidence"), _NAME),
            Query(variant("log_threshold"), f"{_NAME} decides", DASHED),
        ),
    ]


def _arms(every):
    is_rate = every.latest("measure", measure="rate")
    rates, means = (Few(every, "trials", among=f" {how} {is_rate}") for how in ("and", "unless"))
    variant = Few(every, "log_evidence", among=f" and {is_rate}")
    return [
        estimates(rates, _NAME).title("Rates, MLE and MAP"),
        estimates(means, _NAME)
        .title("Means, ratios and quantiles, MLE and MAP")
        .unit(NUMBER)
        .no_value("No goal is a mean"),
        weights(Few(every, "trials"), _NAME),
        lines(
            "Rate's difference from the control",
            "In percentage points." + _STRONGEST,
            POINTS,
            Query(f"100 * ({variant('difference')})", _NAME),
        ),
    ]


def _words(title, meaning, series, colours, name):
    """Tiles for a figure whose value is a word."""
    metric = title.lower()
    codes = [f"{code} * {series(metric, **{metric: word})}" for code, word in enumerate(colours)]
    # While workers disagree, `or` keeps the first, which is the most urgent.
    query = Query(worst_first(" or ".join(reversed(codes))), name)
    shown = ((word.replace("_", " "), colour) for word, colour in colours.items())
    return states(title, meaning, [query], dict(enumerate(shown)), width=12)
