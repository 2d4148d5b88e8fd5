"""A running config over HTTP: reports, metrics, the live page, posted events and predictions."""

from stream_bayes.server.listening import Listener

__all__ = ["Listener"]
