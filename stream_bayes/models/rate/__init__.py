"""A rate: every event is a trial."""

from stream_bayes.models.rate.settings import Rate

__all__ = ["Rate"]
