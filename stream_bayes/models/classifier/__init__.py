"""A naive-Bayes classifier that scores each labelled event before it learns from it."""

from stream_bayes.models.classifier.classifier import Classifier
from stream_bayes.models.classifier.prediction import Prediction

__all__ = ["Classifier", "Prediction"]
