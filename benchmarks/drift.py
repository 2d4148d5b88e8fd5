"""`forgetting` on drifting streams, against each peer at the best of its settings in hindsight."""

import json
import subprocess
from itertools import chain, islice
from pathlib import Path

import numpy as np
from river import linear_model, optim, preprocessing
from river.datasets import synth

from benchmarks.figures import heading, row, verdict
from benchmarks.messages import messages
from benchmarks.peers import installing
from stream_bayes.river import NaiveBayes

_EVENTS, _CONCEPTS = 8_000, 4
_DELAYS = (0, 32)
_UNSCORED = 100  # The peers know the classes beforehand.
_RIVER = [
    *((optim.SGD, rate) for rate in (0.01, 0.03, 0.1, 0.3, 1)),
    *((optim.AdaGrad, rate) for rate in (0.3, 1)),
    (optim.Adam, 0.03),
]
_WABBIT = [
    *(f"-l {rate}" for rate in (0.5, 2, 8)),
    *(f"--invariant --power_t 0 -l {rate}" for rate in (0.01, 0.03, 0.1, 0.3, 1)),
    "--coin",
]


def run(bench):
    streams = _streams(bench.size(_EVENTS) // _CONCEPTS)
    for delay in _DELAYS:
        title = f"Accuracy / log loss under drift, with labels {delay} events late"
        heading(
            title, "Stream", "`forgetting`", "river", "Vowpal Wabbit", "Log loss ÷ the best peer's"
        )
        for name, stream in streams.items():
            labels, scaled = np.array([y for _, y in stream]), encoded(stream)
            rivers = (linear_model.LogisticRegression(kind(rate)) for kind, rate in _RIVER)
            tried = (
                [_chances(NaiveBayes(text="text", forgetting=True), stream, delay)],
                [_chances(model, scaled, delay) for model in rivers],
                _wabbit(scaled, delay),
            )
            best = [min(_scores(chances, labels) for chances in own) for own in tried]
            ratio = best[0][0] / min(best[1:])[0]
            cells = (f"{accuracy:.1%} / {loss:.3f}" for loss, accuracy in best)
            row(name, *cells, f"{ratio:.2f}, {verdict(ratio, 'at most', 1)}")


def _streams(length):
    """Four concepts in turn, or one that keeps moving."""

    def joined(make, concepts):
        parts = (islice(make(concept, seed), length) for seed, concept in enumerate(concepts))
        return [(x, bool(y)) for x, y in chain.from_iterable(parts)]

    def moving(stream):
        return [(x, bool(y)) for x, y in islice(stream, length * _CONCEPTS)]

    def agrawal(function, seed):
        for x, y in synth.Agrawal(function, seed=seed):
            named = ("elevel", "car", "zipcode")
            yield {k: str(v) if k in named else float(v) for k, v in x.items()}, y

    def stagger(function, seed):
        for x, y in synth.STAGGER(function, seed=seed):
            yield {k: str(v) for k, v in x.items()}, y

    texts = messages(length * _CONCEPTS * 2, 4).select("text", "label").rows()

    def topics(wanted, seed):
        for text, topic in texts[seed * length :]:
            yield {"text": text}, topic in wanted

    return {
        "Agrawal": joined(agrawal, (0, 2, 4, 6)),
        "STAGGER": joined(stagger, (0, 1, 2, 0)),
        "Text whose topics change class": joined(topics, ("01", "02", "12", "13")),
        "Moving RBF": moving(
            synth.RandomRBFDrift(1, 2, change_speed=0.001, n_centroids=20, n_drift_centroids=20)
        ),
        "SEA": joined(lambda variant, seed: synth.SEA(variant, 0.1, seed), (0, 1, 2, 3)),
        "Sine": joined(lambda function, seed: synth.Sine(function, seed), (0, 1, 2, 3)),
        "Rotating hyperplane": moving(synth.Hyperplane(1, 10, 10, mag_change=0.01)),
    }


def encoded(stream):
    """For the peers: numbers standardised online, and one feature for each word or category."""
    scaler, scaled = preprocessing.StandardScaler(), []
    for x, y in stream:
        numbers = {str(name): value for name, value in x.items() if isinstance(value, float)}
        scaler.learn_one(numbers)
        texts = ((name, value) for name, value in x.items() if isinstance(value, str))
        words = {f"{name}={word}": 1 for name, text in texts for word in text.rstrip(".").split()}
        scaled.append(({f"x{k}": v for k, v in scaler.transform_one(numbers).items()} | words, y))
    return scaled


def _chances(model, stream, delay):
    chances = []
    for at, (x, _) in enumerate(stream):
        chances.append(model.predict_proba_one(x).get(True, 0))
        if at >= delay:
            model.learn_one(*stream[at - delay])
    return chances


def _wabbit(scaled, delay):
    command = [installing.peers_python(), "-m", "benchmarks.peers.wabbit_drift"]
    work = json.dumps({"events": scaled, "delay": delay, "settings": _WABBIT}).encode()
    return json.loads(subprocess.check_output(command, input=work, cwd=Path(__file__).parents[1]))


def _scores(chances, labels):
    of_label = np.where(labels, chances, 1 - np.array(chances))[min(_UNSCORED, len(labels) // 2) :]
    return -np.log(of_label.clip(1e-15)).mean(), (of_label > 0.5).mean()
