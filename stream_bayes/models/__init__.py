"""What is counted, and what is reported."""

from stream_bayes.models.classifier import Classifier
from stream_bayes.models.experiment import Experiment
from stream_bayes.models.model import Model
from stream_bayes.models.rate import Rate

KINDS: dict[str, type[Model]] = {
    "rates": Rate,
    "experiments": Experiment,
    "classifiers": Classifier,
}
"""By their section of a config."""
