"""Every kind of model."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.classifier.states import classifier_states
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.models.experiment.reporting.states import experiment_states
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.operator import Operator
from stream_bayes.models.rate.operator import RateOperator
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.settings import Model
from stream_bayes.models.states import State


class Kind(NamedTuple):
    settings: type[Model]
    operator: type[Operator]
    states: Callable[[str, Any, Callable[..., Any]], Iterable[State]] | None = None
    """What it announces, from a model's name, its settings, and a function that gives its report.
    That is called twice a second, so call it only where the settings allow a state."""


KINDS = {
    "rates": Kind(Rate, RateOperator),
    "experiments": Kind(Experiment, ExperimentOperator, experiment_states),
    "classifiers": Kind(Classifier, ClassifierOperator, classifier_states),
}
"""By their section of a config."""


def section_of(model: Model) -> str:
    return next(section for section, kind in KINDS.items() if isinstance(model, kind.settings))
