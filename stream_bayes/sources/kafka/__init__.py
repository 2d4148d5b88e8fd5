"""Kafka topics."""

import logging

from stream_bayes.sources.kafka.source import KafkaSource

# The library logs every retry. What matters reaches the user once, as an error of ours.
logging.getLogger("kafka").propagate = False
# Whatever the program's own level: the cause of a failed connection is read from this log.
logging.getLogger("kafka.net.manager").setLevel(logging.WARNING)

__all__ = ["KafkaSource"]
