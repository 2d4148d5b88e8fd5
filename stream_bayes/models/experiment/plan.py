"""What an experiment is judged by: its goals, and how users were meant to be split."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from stream_bayes.errors import ConfigError
from stream_bayes.events.conditions import Condition
from stream_bayes.events.values import name_of
from stream_bayes.models.settings import conditions
from stream_bayes.settings import Names, Settings, about, parse_duration, setting_named
from stream_bayes.stats.priors import parse_prior

Weights = dict[str, float]
Better = Literal["higher", "lower"]


@dataclass(frozen=True, kw_only=True)
class Goal(Settings):
    when: Names = field(metadata=about("Conditions that make an event a conversion"))
    within: str | None = field(
        default=None, metadata=about("How soon after the exposure it must happen")
    )
    prior: str | None = field(
        default=None,
        metadata=about("The prior of each arm's rate. By default it is fitted to the arms"),
    )
    better: Better = field(
        default="higher", metadata=about("`lower` for a guardrail, such as refunds")
    )

    def _check(self) -> None:
        if not self.conditions:
            raise ConfigError("when: give a condition.")
        with setting_named("within"):
            _ = self.window
        with setting_named("prior"):
            if self.prior is not None:
                parse_prior(self.prior)

    @cached_property
    def conditions(self) -> list[Condition]:
        return conditions(self.when, "when")

    @cached_property
    def window(self) -> int | None:
        return None if self.within is None else parse_duration(self.within)


def parse_splits(split: str | Mapping[str, Any] | None) -> dict[str | None, Weights]:
    """Shares by experiment. Under None are those for every experiment."""
    if not split:
        return {}
    if isinstance(split, str) or not any(isinstance(one, str | dict) for one in split.values()):
        return {None: _shares(split)}
    return {name_of(experiment): _shares(weights) for experiment, weights in split.items()}


def _shares(split: str | Mapping[str, Any]) -> Weights:
    try:
        if isinstance(split, str):
            pairs = [part.rsplit("=", 1) for part in split.split(",")]
            given = [(name, weight.strip().removesuffix("%")) for name, weight in pairs]
        else:
            given = list(split.items())
        weights = {name_of(str(name)): float(weight) for name, weight in given}
    except (ValueError, TypeError, AttributeError):
        raise ConfigError(f'"{split}" is not a split. Write it as A=50,B=50.') from None
    usable = all(weight > 0 for weight in weights.values()) and sum(weights.values()) < math.inf
    if len(weights) < max(len(given), 2) or not usable:
        raise ConfigError(
            f'"{split}" needs two or more variants, each once, with a weight above 0.'
        )
    return {name: weight / math.fsum(weights.values()) for name, weight in weights.items()}
