"""A naive-Bayes classifier that scores each labelled event before it learns from it."""

from stream_bayes.models.classifier.prediction import Prediction
from stream_bayes.models.classifier.settings import Classifier

__all__ = ["Classifier", "Prediction"]
