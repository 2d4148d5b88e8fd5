"""What a classifier announces."""

from collections.abc import Callable, Iterator

from stream_bayes.models.classifier.figures import ClassifierReport
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.states import OK, State

# At thousands of events a second, a report's `drift` may come and go within seconds.
_CALM_SECONDS = 300


def classifier_states(
    name: str, _: Classifier, report: Callable[[], ClassifierReport]
) -> Iterator[State]:
    current = report()
    score = current.scores["served"]
    if score.recent_accuracy is None or score.accuracy is None:
        return
    figures = {"tested": current.tested, "drift_at": current.drift_at, "scores": current.scores}
    accuracy = f"Accuracy is {score.recent_accuracy:.1%} of late, and {score.accuracy:.1%} in all."
    if current.drift:
        text = f"{name}: the share of wrong answers has risen. {accuracy}"
        yield State("drift", {}, "drifting", text, figures, hold=_CALM_SECONDS)
    else:
        text = f"{name}: the drift is over. {accuracy}"
        yield State("drift", {}, OK, text, figures, hold=_CALM_SECONDS)
