"""An experiment: every user is a trial."""

from stream_bayes.models.experiment.settings import Experiment

__all__ = ["Experiment"]
