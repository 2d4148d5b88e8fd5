"""The figures of an experiment's arms, its split and its decision."""

from datetime import date, datetime
from typing import Annotated, ClassVar, Literal

from msgspec import Struct

from stream_bayes.models.experiment.rules import ARM_FIELDS
from stream_bayes.models.rate_rows import CONFLICT_WORTH_A_WARNING, RateRow
from stream_bayes.report import Group, Part, figure, group_phrases, label
from stream_bayes.stats.experiment.evidence import DOUBT

Verdict = Literal["better", "worse", "undecided", "blocked"]
Decision = Literal["ship", "wait", "keep_control", "roll_back", "blocked"]
Shares = dict[str, tuple[float | None, float | None]]


class ExperimentRow(RateRow, kw_only=True):
    own_labels: ClassVar = ARM_FIELDS
    shown: ClassVar = (
        *("trials", "successes", "mle", "map", "prior_weight", "chance_to_beat_control"),
        *(("possible_low", "possible_high"), "verdict"),
    )

    measure: Annotated[str, figure("`rate`, `count`, `sum`, `ratio` or `quantile`", "word")]
    cap: Annotated[float | None, figure("The cap in force. A percentile's moves", "amount")]
    total: Annotated[
        float,
        figure("The goal's sum over all users; a quantile's events", "amount", metric="amount"),
    ]
    mature_trials: Annotated[
        int, figure("Users whose `wait` is over. Every comparison is of these alone", "count")
    ]
    mature_successes: Annotated[int, figure("Mature users who converted", "count")]
    mature_total: Annotated[
        float, figure("The goal's sum over mature users", "amount", metric="mature_amount")
    ]
    mature_sd: Annotated[
        float | None, figure("The standard deviation of a mature user's outcome", metric=False)
    ]
    waiting: Annotated[int, figure("Users who are not mature yet", "count")]
    wait: Annotated[
        float | None,
        figure(
            "Seconds from exposure until a user is mature, if they ever are", metric="wait_seconds"
        ),
    ]
    within: Annotated[str | None, figure("The goal's `within`", metric=False)]
    compared: Annotated[
        float | None,
        figure("Its level as compared: of mature users, by phase, after CUPED", "rate"),
    ]
    baseline: Annotated[
        float | None, figure("The control's level in that comparison", "rate", metric=False)
    ]
    chance_to_beat_control: Annotated[
        float | None,
        figure("Chance of being better than the control", "chance", heading="beats control"),
    ]
    chance_best: Annotated[float | None, figure("Chance of being the best of all", "chance")]
    expected_loss: Annotated[
        float | None, figure("What choosing this arm is expected to give up", "rate")
    ]
    difference: Annotated[float | None, figure("`compared` less `baseline`", "difference")]
    difference_low: Annotated[
        float | None, figure("The difference's always-valid interval", "difference")
    ]
    difference_high: Annotated[float | None, figure("That interval's upper end", "difference")]
    possible_low: Annotated[
        float | None,
        figure(
            "That interval as shown: cut to what is possible, given the control's level",
            "difference",
            heading="difference",
            metric=False,
        ),
    ]
    possible_high: Annotated[float | None, figure("Its upper end", "difference", metric=False)]
    relative_low: Annotated[
        float | None,
        figure("The same over the control's level. A `margin` is held against it", "change"),
    ]
    relative_high: Annotated[float | None, figure("Its upper end", "change")]
    variance_left: Annotated[
        float | None, figure("With CUPED, the share of the variance that is left", "weight")
    ]
    lift: Annotated[
        float | None, figure("The difference over the control's level: the lift's MLE", "change")
    ]
    lift_map: Annotated[
        float | None,
        figure("The most probable lift, which allows for luck", "change", heading="lift MAP"),
    ]
    lift_low: Annotated[
        float | None, figure("The lift's 95% posterior interval. It is no stopping rule", "change")
    ]
    lift_high: Annotated[float | None, figure("That interval's upper end", "change")]
    lift_prior_weight: Annotated[
        float | None, figure("Share of the lift's MAP that its prior supplies", "weight")
    ]
    lift_prior_conflict: Annotated[
        float | None,
        figure("Chance that the lift's prior gave to a lift this large", "chance", metric=False),
    ]
    log_evidence: Annotated[float | None, figure("Log of the always-valid evidence, ln E")]
    log_threshold: Annotated[float | None, figure("The `log_evidence` that decides")]
    verdict: Annotated[
        Verdict | None, figure("`better`, `worse`, `undecided` or `blocked`", "word")
    ]
    harmful: Annotated[
        bool | None,
        figure("Whether it does great harm to mature users, or is `worse` on the primary goal"),
    ]
    early_warning: Annotated[
        bool | None, figure("Whether it does great harm as all users stand. It may only be slower")
    ]
    leads: Annotated[
        list[str],
        figure(
            "The other winners that it is ahead of, on the phases that they share", metric=False
        ),
    ]
    since: Annotated[
        datetime | None,
        figure("For a goal added late: only users exposed from then on count", metric=False),
    ]
    stray: Annotated[bool, figure("Whether the variant is a stray, with no verdict", metric=False)]
    better: Annotated[str, figure("Whether a `higher` or a `lower` value is better", "word")]
    margin: Annotated[
        float | None, figure("The goal's `margin`, or the plan's for it", "change", metric=False)
    ]
    summary: Annotated[str | None, figure("The verdict, as a sentence", metric=False)]

    @property
    def flag(self) -> str | None:
        return self.verdict

    @property
    def is_share(self) -> bool:
        return self.measure == "rate"

    @property
    def unit(self) -> str:
        """What follows a difference in a sentence."""
        return {"rate": " percentage points", "ratio": "", "quantile": ""}.get(
            self.measure, " per user"
        )

    @property
    def experiment_and_goal(self) -> tuple[str, str]:
        return str(self.group["experiment"]), str(self.group["goal"])

    @property
    def effect(self) -> str:
        lift = "" if self.lift is None else f", or {self.lift:+,.1%}"
        return f"{self.signed(self.difference or 0)}{self.unit}{lift}"

    @property
    def is_past_margin(self) -> bool:
        """Whether it is shown to be worse, and by more than any margin."""
        if self.verdict != "worse" or not self.margin or not self.baseline:
            return self.verdict == "worse"
        return min(abs(self.relative_low or 0), abs(self.relative_high or 0)) > self.margin

    @property
    def window(self) -> str:
        """To follow the name of the goal or the control in a sentence."""
        return f" within {self.within}" if self.within else ""

    @property
    def goal_in_words(self) -> str:
        return f"{self.group['goal']}{self.window}"

    @property
    def span(self) -> str:
        """The always-valid interval, of the lift if there is one."""
        if self.relative_low is not None and self.relative_high is not None:
            return f"from {self.relative_low:+,.1%} to {self.relative_high:+,.1%}"
        return (
            f"from {self.signed(self.possible_low or 0)} to {self.signed(self.possible_high or 0)}"
        )

    def signed(self, difference: float) -> str:
        """A rate's is in percentage points."""
        value = 100 * difference if self.is_share else difference
        return f"{value:+,.2f}" if abs(value) >= 0.1 else f"{value:+.2g}"

    @property
    def defies_lift_prior(self) -> bool:
        """Whether the prior all but excluded such a lift, or the interval excludes its MAP."""
        if self.lift_map is None or self.lift_prior_conflict is None:
            return False
        low, high = self.relative_low, self.relative_high
        is_ruled_out = low is not None and high is not None and not low <= self.lift_map <= high
        return is_ruled_out or self.lift_prior_conflict < CONFLICT_WORTH_A_WARNING


class Check(Part, kw_only=True):
    name: Annotated[str, label("The check", "check")]
    goal: Annotated[str | None, label("The goal that it belongs to, if any", "goal")]
    state: Annotated[
        Literal["ok", "failed"], figure("A check is `ok` or has `failed`", "word", metric="check")
    ]
    in_doubt: Annotated[
        bool, figure("Whether it is close to failing, so that the decision waits", metric=False)
    ]
    summary: Annotated[str, figure("What was found, and what to mend", metric=False)]

    @classmethod
    def of(
        cls, name: str, goal: str | None, summary: str, failed: bool, log_evidence: float = 0
    ) -> "Check":
        in_doubt = bool(log_evidence >= DOUBT and not failed)
        state: Literal["ok", "failed"] = "failed" if failed else "ok"
        return cls(name=name, goal=goal, state=state, in_doubt=in_doubt, summary=summary)

    @property
    def failed(self) -> bool:
        return self.state == "failed"


class PhaseSplit(Struct, kw_only=True):
    """The split checks of one declared phase."""

    start: datetime | None
    users: int
    split_log_evidence: float
    split_mismatch: bool
    ramp_log_evidence: float
    ramp_day: date | None
    shares: Shares


class Split(Part, kw_only=True):
    experiment: Annotated[str, label("The experiment", "experiment")]
    users: Annotated[int, figure("Users who count", "count")]
    clusters: Annotated[int | None, figure("With `cluster`: those, which `shares` are of", "count")]
    excluded: Annotated[int, figure("Users left out for being seen in two variants", "count")]
    saw_two: Annotated[int, figure("Users seen in two variants, left out or not", "count")]
    left_out: Annotated[int, figure("Users left out by `exclude`", "count")]
    split_log_evidence: Annotated[float, figure("Log evidence that the split is not as planned")]
    split_mismatch: Annotated[bool, figure("Whether the split is broken, which blocks verdicts")]
    ramp_log_evidence: Annotated[float, figure("Log evidence that the split changed on some day")]
    ramp_day: Annotated[date | None, figure("That UTC day, once it breaks the split", metric=False)]
    segment_log_evidence: Annotated[
        float | None, figure("Log evidence that some segment's split is not as planned")
    ]
    strays: Annotated[list[str], figure("Undeclared variants with under 1% of users", metric=False)]
    shares: Annotated[
        Shares, figure("By variant, the planned and the actual share of users", metric=False)
    ]
    phases: Annotated[
        list[PhaseSplit],
        figure("Each declared phase's `start`, `users`, `shares` and split checks", metric=False),
    ]
    broken_segments: Annotated[
        list[Group], figure("Segments whose own split is broken, which blocks them", metric=False)
    ]
    segment_shares: Annotated[list[Shares], figure("The `shares` of each of those", metric=False)]


class ExperimentStatus(Split, kw_only=True):
    decision: Annotated[
        Decision, figure("`ship`, `wait`, `keep_control`, `roll_back` or `blocked`", "word")
    ]
    winner: Annotated[str | None, figure("With `ship`, the variant to ship", "word")]
    harmful: Annotated[list[str], figure("The variants to stop", "word", metric=False)]
    harmful_segments: Annotated[
        list[Group], figure("The segments in which some other variant is `worse`", metric=False)
    ]
    checks: list[Check]
    near_verdict: Annotated[
        bool, figure("Whether a goal is halfway to a verdict, or a check in doubt", metric=False)
    ]
    early_warning: Annotated[
        bool, figure("Whether some variant has one on some goal, while it runs", metric=False)
    ]
    summary: Annotated[str, figure("The decision and its reason, in words", metric=False)]
    control: Annotated[str | None, figure("The control's name", metric=False)]
    primary: Annotated[str, figure("The goal that decides", "word")]
    aim: Annotated[str, figure("What ships a variant: `better` or `no_worse`", "word")]
    leader: Annotated[
        str | None,
        figure("The winner, or else who leads on the primary goal", "word", metric=False),
    ]
    lift: Annotated[float | None, figure("Its lift there, unless blocked", "change", metric=False)]
    relative_low: Annotated[
        float | None,
        figure("That lift's always-valid interval", "change", heading="interval", metric=False),
    ]
    relative_high: Annotated[float | None, figure("Its upper end", "change", metric=False)]
    age_days: Annotated[
        int | None,
        figure("The UTC days on which it has run", "count", heading="days", metric=False),
    ]
    days_left: Annotated[
        int | None, figure("Days from the watermark to `ends_at`", "count", metric=False)
    ]
    planned_users: Annotated[int | None, figure("The planned size", "count")]
    users_to_go: Annotated[int | None, figure("`planned_users` less the mature users", "count")]
    ends_at: Annotated[
        datetime | None,
        figure(
            "When the planned users will be mature at this pace, or the last window closes",
            metric="ends_at_seconds",
        ),
    ]
    ended: Annotated[bool, figure("Whether the events are complete up to its `end`")]
    warnings: Annotated[
        list[str], figure("Those of the model's warnings that are about it", metric=False)
    ]

    @property
    def failed_checks(self) -> list[str]:
        return [*dict.fromkeys(check.name for check in self.checks if check.failed)]


def segment_name(group: Group) -> str:
    segment = {name: value for name, value in group.items() if name not in ARM_FIELDS}
    return ", ".join(group_phrases(segment))
