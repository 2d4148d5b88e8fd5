"""Which of an experiment's facts go once `lateness` has passed."""

import polars as pl

from stream_bayes.models.experiment.counting.facts import EXPOSURE, FIRST_STREAM, KIND
from stream_bayes.models.experiment.counting.generations import Generations
from stream_bayes.models.experiment.counting.people import People
from stream_bayes.models.keys import split_key


def with_expiry(
    loaded: People, people: pl.Series, state: Generations, horizon: int
) -> pl.DataFrame:
    """These people's facts, each with its `person` and whether it has `expired`."""
    rules, facts = state.served, loaded.facts_of(people)
    outcomes, names = loaded.outcomes(people, rules, state.frozen)
    lookback = max((goal.adjust or 0 for goal in state.wanted.goals.values()), default=0)
    is_in_a_run = pl.col("person").is_in(names.gather(outcomes.person).implode())
    expired = (KIND >= FIRST_STREAM) & (pl.col("time") < horizon - lookback) & ~is_in_a_run
    details = facts.filter(KIND == EXPOSURE)["detail"].unique().to_list()
    for name in state.frozen:
        run = rules.run(name)
        own = [one for one in details if (split_key(one)[0] or rules.name) == (run.of or name)]
        in_run = pl.col("time").is_between(run.start, run.end, closed="left")
        expired |= (KIND == EXPOSURE) & pl.col("detail").is_in(own) & in_run
    return facts.with_columns(expired=expired)
