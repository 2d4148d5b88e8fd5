"""Every kind of model. Only this file names them all."""

from typing import Any, NamedTuple

from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.runtime import ClassifierRuntime
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.models.experiment.runtime import ExperimentRuntime
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.operator import Operator
from stream_bayes.models.rate.operator import RateOperator
from stream_bayes.models.rate.runtime import RateRuntime
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.runtime import Runtime
from stream_bayes.models.settings import Model


class Kind(NamedTuple):
    settings: type[Model]
    operator: type[Operator]
    runtime: type[Runtime[Any]]


KINDS = {
    "rates": Kind(Rate, RateOperator, RateRuntime),
    "experiments": Kind(Experiment, ExperimentOperator, ExperimentRuntime),
    "classifiers": Kind(Classifier, ClassifierOperator, ClassifierRuntime),
}
"""By their section of a config."""


def section_of(model: Model) -> str:
    return next(section for section, kind in KINDS.items() if isinstance(model, kind.settings))


def runtime_type(kind: str) -> type[Runtime[Any]]:
    """For the kind that a store names."""
    return next((one.runtime for one in KINDS.values() if one.operator.kind == kind), Runtime)
