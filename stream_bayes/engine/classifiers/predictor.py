"""Predictions from the replicas, as of their last refresh. They never touch the store."""

from collections.abc import Mapping
from typing import Any, cast

from stream_bayes.config import Config
from stream_bayes.engine.replicas import ChangelogFollower
from stream_bayes.errors import ConfigError
from stream_bayes.events.events import Events
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.prediction import Prediction
from stream_bayes.models.classifier.replica import ClassifierReplica


class Predictor:
    def __init__(self, config: Config, followers: Mapping[str, ChangelogFollower]) -> None:
        self._config, self._followers = config, followers

    def predict(self, name: str, features: Mapping[str, Any], top: int | None = None) -> Prediction:
        operator, follower = self._classifier(name), self._followers[name]
        values = operator.feature_values(features, self._config.decimals_of(name))
        with follower.changing:
            return operator.predict(cast(ClassifierReplica, follower.replica), values, top)

    def predict_many(self, name: str, events: Events, top: int | None = None) -> list[Prediction]:
        operator, follower = self._classifier(name), self._followers[name]
        with follower.changing:
            return operator.predict_many(cast(ClassifierReplica, follower.replica), events, top)

    def classes(self, name: str) -> list[str]:
        with (follower := self._followers[name]).changing:
            return cast(ClassifierReplica, follower.replica).active_classes()

    def _classifier(self, name: str) -> ClassifierOperator:
        operator = self._config.operator(name)
        if not isinstance(operator, ClassifierOperator):
            raise ConfigError(f'"{name}" is of the kind "{operator.kind}", which doesn\'t predict.')
        return operator
