"""What is counted, and what is reported: each kind of model is its settings and an operator."""

from typing import NamedTuple

from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.operator import Operator
from stream_bayes.models.rate.operator import RateOperator
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.settings import Model


class Kind(NamedTuple):
    settings: type[Model]
    operator: type[Operator]


KINDS = {
    "rates": Kind(Rate, RateOperator),
    "experiments": Kind(Experiment, ExperimentOperator),
    "classifiers": Kind(Classifier, ClassifierOperator),
}
"""By their section of a config."""


def section_of(model: Model) -> str:
    return next(section for section, kind in KINDS.items() if isinstance(model, kind.settings))
