"""The public settings of an experiment."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from stream_bayes.errors import ConfigError, some_of
from stream_bayes.models.experiment.figures import ExperimentRow
from stream_bayes.models.experiment.plan import Better, Goal, parse_splits
from stream_bayes.models.settings import Model, check_fields, conditions
from stream_bayes.settings import (
    Names,
    about,
    from_table,
    listed,
    setting_named,
)


@dataclass(frozen=True, kw_only=True)
class Experiment(Model):
    """A/B tests in which a user counts once, from their earliest exposure."""

    unit: str = field(metadata=about("The field that names the user", shapes_counts=True))
    variant: str = field(metadata=about("The field with the user's variant", shapes_counts=True))
    control: str | bool | int = field(metadata=about("The variant that the others are judged by"))
    exposure: Names | None = field(
        default=None,
        metadata=about(
            "Conditions that make an event an exposure; by default, having a variant does",
            shapes_counts=True,
        ),
    )
    experiment: str | None = field(
        default=None, metadata=about("The field that names the experiment", shapes_counts=True)
    )
    goal: Names | None = field(default=None, metadata=about("The conditions of a single goal"))
    goals: dict[str, Any] = field(
        default_factory=dict, metadata=about("Goals by name: each a condition, or a table")
    )
    within: str | None = field(default=None, metadata=about("`within`, for goals that set none"))
    prior: str | None = field(default=None, metadata=about("`prior`, for goals that set none"))
    better: Better = field(default="higher", metadata=about("`better`, for goals that set none"))
    crossover: Literal["exclude", "first"] = field(
        default="exclude",
        metadata=about("What becomes of a user seen in two variants", shapes_counts=True),
    )
    split: str | dict[str, Any] | None = field(
        default=None,
        metadata=about("The planned weights, `A=90,B=10`, or a table of those by experiment"),
    )
    by: Names | None = field(
        default=None, metadata=about("The exposure's fields to segment by", shapes_counts=True)
    )
    expected_lift: Annotated[float, msgspec.Meta(ge=0.001, le=100)] = field(
        default=0.1,
        metadata=about("τ: the effect that verdicts are quickest for", shapes_counts=True),
    )
    max_groups: Annotated[int, msgspec.Meta(ge=1)] = field(
        default=10_000, metadata=about("The model stops rather than hold more rows")
    )

    def _check(self) -> None:
        if bool(self.goal) == bool(self.goals):
            raise ConfigError("goal: give one goal's condition, or a table of goals, but not both.")
        super()._check()
        check_fields(unit=self.unit, variant=self.variant, experiment=self.experiment, by=self.by)
        conditions(self.exposure, "exposure")
        goals_of(self)
        with setting_named("split"):
            parse_splits(self.split)
        if taken := sorted({self.variant, *ExperimentRow.own_labels}.intersection(listed(self.by))):
            raise ConfigError(f"by: every row has {some_of(taken)} already. Name another field.")


def goals_of(model: Experiment) -> dict[str, Goal]:
    shared = {"within": model.within, "prior": model.prior, "better": model.better}
    Goal(when="any", within=model.within, prior=model.prior)  # So that no goal gets the blame.
    conditions(model.goal, "goal")
    goals = {}
    for name, goal in (model.goals or {" and ".join(listed(model.goal)): model.goal}).items():
        with setting_named(f"goals.{name}", joint="."):
            goals[name] = from_table(
                Goal, shared | (goal if isinstance(goal, dict) else {"when": goal})
            )
    return goals
