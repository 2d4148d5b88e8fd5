"""An experiment: every user is a trial."""

from stream_bayes.models.experiment.experiment import Experiment

__all__ = ["Experiment"]
