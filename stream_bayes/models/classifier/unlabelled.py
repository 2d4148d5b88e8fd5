"""Scoring a stream: each unlabelled event, by the model as it is at that place in the batch."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from stream_bayes.models.classifier import live
from stream_bayes.models.classifier.calibrating import CALIBRATION, Calibrator
from stream_bayes.models.classifier.costs import ABSTAINED, cost_matrix, decisions_of
from stream_bayes.models.classifier.replica import ClassifierReplica
from stream_bayes.models.classifier.schema import FeatureSchema
from stream_bayes.models.classifier.scoring import tested_count
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.classifier.training import NO_LABEL, PrequentialTrainer, TrainingBatch
from stream_bayes.stats import naive_bayes as nb


class StreamPrediction(msgspec.Struct):
    """A `Prediction` without reasons, and with the likeliest classes only, best first."""

    decision: str | None
    probabilities: dict[str, float]
    map: dict[str, float]
    mle: dict[str, float] | None
    abstained: bool


class Predicted(NamedTuple):
    key: str | None
    id: str | None
    offset: int
    prediction: StreamPrediction


def with_unlabelled(training: TrainingBatch, facts: pl.DataFrame) -> TrainingBatch:
    """One that meets a waiting label is scored before it is learned."""
    asked = facts["label"].is_null().arg_true().to_numpy()
    events = np.concatenate([asked, training.events])
    order = events.argsort(kind="stable")
    return TrainingBatch(
        pl.concat([facts.select(training.features.columns)[asked], training.features])[order],
        pl.concat([pl.repeat(NO_LABEL, len(asked), eager=True), training.labels])[order],
        np.concatenate([np.zeros(len(asked)), training.signs])[order],
        np.concatenate([np.ones(len(asked), np.bool_), training.tested])[order],
        events[order],
    )


def predictions_in(
    schema: FeatureSchema, replica: ClassifierReplica, batch: TrainingBatch, settings: Classifier
) -> Iterator[tuple[StreamPrediction, int]]:
    """For each event without a label, in order, with the number of classes known by then."""
    trainer = PrequentialTrainer(schema, replica, batch, settings)
    names, costs = np.array(trainer.classes, object), cost_matrix(settings.costs, trainer.classes)
    calibrator = Calibrator(replica.sums[CALIBRATION], trainer.classes, tested_count(replica))
    for scores in trainer.test_then_train():
        if not len(scores.truths):
            continue
        served = scores.weighted[0] if scores.weighted else calibrator.test_then_train(scores)
        asked = ~scores.labelled
        served, known = served[:, asked], scores.known[:, asked]
        map_, mle = (nb.probabilities(odds[:, asked]) for odds in (scores.map, scores.mle))
        likeliest = np.where(known, -served, 1).argsort(axis=0, kind="stable")[: live.CLASSES_KEPT]
        chances = (np.take_along_axis(one, likeliest, 0).T.tolist() for one in (served, map_, mle))
        for decision, size, has_mle, classes, *estimates in zip(
            decisions_of(served, costs, settings.abstain, known).tolist(),
            known.sum(axis=0).tolist(),
            (mle.max(axis=0) > 0).tolist(),
            names[likeliest].T.tolist(),
            *chances,
            strict=True,
        ):
            by_class = [dict(zip(classes[:size], one, strict=False)) for one in estimates]
            abstained = decision == ABSTAINED
            name = names[decision] if size and not abstained else None
            given = by_class[0], by_class[1], by_class[2] if has_mle else None
            yield StreamPrediction(name, *given, abstained), size
